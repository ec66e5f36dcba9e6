//! The few changes that Cordon makes to CRIU's images. An image is two magic numbers, and then
//! protobuf messages, each after its length. The field numbers are those of CRIU's `images/*.proto`.

use std::io;
use std::path::Path;

use oci_spec::runtime::LinuxIdMapping;
use protobuf::well_known_types::empty::Empty;
use protobuf::{Message as _, UnknownValueRef};

/// CRIU ran inside the sandbox's network namespace, and so took that for the host's. This makes a
/// restore create a new one, which the sandbox's user namespace then owns.
pub fn disown_network(inventory: &Path) -> io::Result<()> {
    const ROOT_IDS: u32 = 3;
    const NET_NS_ID: u32 = 6;
    let mut image = Image::read(inventory)?;
    for entry in &mut image.entries {
        let mut ids = entry.messages(ROOT_IDS)?;
        ids.iter_mut().for_each(|ids| ids.set_number(NET_NS_ID, u32::MAX.into()));
        entry.set_messages(ROOT_IDS, &ids)?;
    }
    image.write(inventory)
}

/// CRIU restores the owner of each open terminal, which fails for `/dev/tty`: that is the host's, and
/// read-only. An owner that the sandbox has no id for is left out.
pub fn disown_host_terminals(terminals: &Path) -> io::Result<()> {
    const UID: u32 = 14;
    if !terminals.exists() {
        return Ok(());
    }
    let mut image = Image::read(terminals)?;
    for entry in image.entries.iter_mut().filter(|entry| entry.number(UID) == u64::from(u32::MAX)) {
        entry.0.mut_unknown_fields().remove(UID);
    }
    image.write(terminals)
}

/// Gives the restored user namespace other host ids.
pub fn map_ids(userns: &Path, mapping: &LinuxIdMapping) -> io::Result<()> {
    let mut extent = Message::default();
    for (field, value) in (1..).zip([mapping.container_id(), mapping.host_id(), mapping.size()]) {
        extent.set_number(field, value.into());
    }
    let mut image = Image::read(userns)?;
    for entry in &mut image.entries {
        [1, 2]
            .into_iter()
            .try_for_each(|map| entry.set_messages(map, std::slice::from_ref(&extent)))?;
    }
    image.write(userns)
}

pub struct Image {
    magic: Vec<u8>,
    pub entries: Vec<Message>,
}

impl Image {
    pub fn new(magic: [u32; 2], entries: Vec<Message>) -> Self {
        Self { magic: magic.map(u32::to_ne_bytes).concat(), entries }
    }

    pub fn read(path: &Path) -> io::Result<Self> {
        let bytes = std::fs::read(path)?;
        let truncated = || io::Error::other(format!("{} is cut short", path.display()));
        let magic_bytes = if path.ends_with("inventory.img") { 4 } else { 8 };
        let (magic, mut rest) = bytes.split_at_checked(magic_bytes).ok_or_else(truncated)?;
        let mut entries = Vec::new();
        while let Some((length, after)) = rest.split_first_chunk() {
            let entry;
            (entry, rest) = after
                .split_at_checked(u32::from_ne_bytes(*length) as usize)
                .ok_or_else(truncated)?;
            entries.push(Message(Empty::parse_from_bytes(entry)?));
        }
        Ok(Self { magic: magic.to_vec(), entries })
    }

    pub fn first(&self) -> io::Result<&Message> {
        self.entries.first().ok_or_else(|| io::Error::other("an image is empty"))
    }

    /// Replaces the file, and leaves its other links as they were.
    pub fn write(self, path: &Path) -> io::Result<()> {
        let mut bytes = self.magic;
        for entry in self.entries {
            let entry = entry.0.write_to_bytes()?;
            bytes.extend(u32::try_from(entry.len()).map_err(io::Error::other)?.to_ne_bytes());
            bytes.extend(entry);
        }
        let partial = path.with_extension("partial");
        std::fs::write(&partial, bytes).and_then(|()| std::fs::rename(partial, path))
    }
}

/// A message of any type, which keeps the fields that Cordon knows nothing of.
#[derive(Clone, Default)]
pub struct Message(Empty);

impl Message {
    /// Zero if it is absent.
    pub fn number(&self, field: u32) -> u64 {
        match self.0.unknown_fields().get(field) {
            Some(UnknownValueRef::Varint(value)) => value,
            _ => 0,
        }
    }

    /// Returns the values of a repeated field that is not packed.
    pub fn get_numbers(&self, field: u32) -> impl Iterator<Item = u64> {
        self.0.unknown_fields().iter().filter_map(move |(number, value)| match value {
            UnknownValueRef::Varint(value) if number == field => Some(value),
            _ => None,
        })
    }

    pub fn set_number(&mut self, field: u32, value: u64) {
        self.0.mut_unknown_fields().remove(field);
        self.0.mut_unknown_fields().add_varint(field, value);
    }

    pub fn remove_field(&mut self, field: u32) {
        self.0.mut_unknown_fields().remove(field);
    }

    /// Empty if it is absent.
    pub fn bytes(&self, field: u32) -> &[u8] {
        match self.0.unknown_fields().get(field) {
            Some(UnknownValueRef::LengthDelimited(bytes)) => bytes,
            _ => &[],
        }
    }

    pub fn set_bytes(&mut self, field: u32, bytes: &[u8]) {
        self.0.mut_unknown_fields().remove(field);
        self.0.mut_unknown_fields().add_length_delimited(field, bytes.to_vec());
    }

    pub fn messages(&self, field: u32) -> io::Result<Vec<Self>> {
        let values = self.0.unknown_fields().iter().filter_map(|(number, value)| match value {
            UnknownValueRef::LengthDelimited(bytes) if number == field => Some(bytes),
            _ => None,
        });
        values.map(|bytes| Ok(Self(Empty::parse_from_bytes(bytes)?))).collect()
    }

    pub fn set_messages(&mut self, field: u32, messages: &[Self]) -> io::Result<()> {
        self.0.mut_unknown_fields().remove(field);
        for message in messages {
            self.0.mut_unknown_fields().add_length_delimited(field, message.0.write_to_bytes()?);
        }
        Ok(())
    }
}
