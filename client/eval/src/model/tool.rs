//! What a model is offered to call.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

pub struct Tool {
    pub name: &'static str,
    pub description: String,
    /// A JSON schema.
    pub parameters: Value,
}

impl Tool {
    /// As Chat Completions has it.
    pub(crate) fn definition(&self) -> Value {
        let Self { name, description, parameters } = self;
        let function = json!({"name": name, "description": description, "parameters": parameters});
        json!({"type": "function", "function": function})
    }

    /// A tool that takes a `T`, and is described by that type's comment.
    pub(crate) fn taking<T: JsonSchema>(name: &'static str) -> Self {
        let settings = SchemaSettings::draft07().with(|settings| {
            // Not every server follows references.
            (settings.inline_subschemas, settings.meta_schema) = (true, None);
        });
        let mut schema = settings.into_generator().into_root_schema_for::<T>();
        schema.remove("title");
        let description = schema.remove("description").unwrap_or_default();
        let description = description.as_str().unwrap_or_default().to_owned();
        Self { name, description, parameters: schema.into() }
    }
}
