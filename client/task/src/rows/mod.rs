//! The rows of a dataset, and their fields.

mod date;
mod files;
mod frames;
mod literal;

use std::fmt;
use std::path::Path;

use serde_json::{Map, Value};

pub use self::files::for_each;
use crate::{Error, json};

pub type Fields = Map<String, Value>;

/// Reads JSON Lines, JSON, Parquet or CSV.
pub fn read_rows(path: &Path) -> Result<Vec<Fields>, Error> {
    let mut rows = Vec::new();
    for_each(path, |row| {
        rows.push(row.fields);
        Ok(())
    })?;
    Ok(rows)
}

/// Where a row is in its file, counted from 1.
#[derive(Clone, Copy)]
pub enum Place {
    Line(usize),
    Row(usize),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(number) => write!(f, "line {number}"),
            Self::Row(number) => write!(f, "row {number}"),
        }
    }
}

/// A field's name, and what belongs in it.
#[derive(Clone, Copy)]
pub struct Field(pub &'static str, pub &'static str);

pub const ID: Field = Field("instance_id", "a short name that no other task has");

impl Field {
    pub fn is(self, key: &str) -> bool {
        key.trim().replace([' ', '-'], "_").eq_ignore_ascii_case(self.0)
    }
}

pub struct Row {
    pub place: Place,
    fields: Fields,
}

impl Row {
    pub fn get(&self, field: Field) -> Option<&Value> {
        let mut named = self.fields.iter().filter(|(key, _)| field.is(key));
        named.find(|(_, value)| !value.is_null()).map(|(_, value)| value)
    }

    /// Whether the row has a place for the field, even an empty one.
    pub fn mentions(&self, field: Field) -> bool {
        self.fields.keys().any(|key| field.is(key))
    }

    pub fn has(&self, field: Field) -> bool {
        self.get(field).is_some_and(|value| !is_blank(value))
    }

    pub fn set(&mut self, field: Field, value: impl Into<Value>) {
        self.fields.retain(|key, _| !field.is(key));
        self.fields.insert(field.0.to_owned(), value.into());
    }

    pub fn id(&self) -> Result<String, String> {
        let id = match self.get(ID) {
            Some(Value::Number(number)) => number.to_string(),
            _ => self.name(ID)?,
        };
        crate::formats::check_id(&id).map_err(|problem| self.problem(ID, problem))?;
        Ok(id)
    }

    /// Text in which surrounding space means nothing.
    pub fn name(&self, field: Field) -> Result<String, String> {
        Ok(self.text(field)?.trim().to_owned())
    }

    pub fn text(&self, field: Field) -> Result<String, String> {
        match self.get(field) {
            None => Err(self.problem(field, "is missing")),
            Some(value) if is_blank(value) => Err(self.problem(field, "is empty")),
            Some(Value::String(text)) => Ok(text.clone()),
            Some(_) => Err(self.problem(field, "is not text")),
        }
    }

    /// Reads a field with `read`, unless it is missing or empty.
    pub fn optional<T>(
        &self,
        field: Field,
        read: impl Fn(&Self, Field) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        self.has(field).then(|| read(self, field)).transpose()
    }

    pub fn patch(&self, field: Field) -> Result<String, String> {
        self.text(field).map(crate::diff::repaired)
    }

    pub fn list(&self, field: Field) -> Result<Vec<String>, String> {
        self.structure(field, "is not a list of strings")
    }

    /// Reads a date or a time as seconds since the Unix epoch.
    pub fn timestamp(&self, field: Field) -> Result<i64, String> {
        let value = self.get(field).ok_or_else(|| self.problem(field, "is missing"))?;
        date::parse_timestamp(value).map_err(|reason| self.problem(field, &reason))
    }

    /// The fields inside a field.
    pub fn nested(&self, field: Field) -> Result<Self, String> {
        let mut inner =
            Self { place: self.place, fields: self.structure(field, "is not an object")? };
        inner.set(ID, self.get(ID).cloned());
        Ok(inner)
    }

    /// A list or an object, or text that holds one as JSON or as Python prints it.
    pub fn structure<T: serde::de::DeserializeOwned>(
        &self,
        field: Field,
        otherwise: &str,
    ) -> Result<T, String> {
        let value = match self.get(field).ok_or_else(|| self.problem(field, "is missing"))? {
            Value::String(text) => json::parse(text).ok().or_else(|| literal::parse(text)),
            value => Some(value.clone()),
        };
        let structure = value.and_then(|value| serde_json::from_value(value).ok());
        structure.ok_or_else(|| self.problem(field, otherwise))
    }

    pub fn problem(&self, Field(name, contents): Field, problem: &str) -> String {
        let id = self.get(ID).and_then(Value::as_str).filter(|_| name != ID.0);
        let id = id.map(|id| format!(" ({})", id.trim())).unwrap_or_default();
        format!("{}{id}: `{name}` {problem}; set it to {contents}", self.place)
    }
}

fn is_blank(value: &Value) -> bool {
    value.as_str().map_or(value.is_null(), |text| text.trim().is_empty())
}
