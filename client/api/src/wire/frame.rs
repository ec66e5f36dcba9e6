//! Output from a sandbox is a sequence of frames: a kind byte, a big-endian `u32` length, and that
//! many bytes. Kinds 1 and 2 are stdout and stderr. The last frame is JSON: kind 3 for an
//! [`Ending`], or kind 4 for an [`Error`].

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio_util::codec::Decoder;

use crate::{Ending, Error};

const HEADER_BYTES: usize = 5;
const MAX_PAYLOAD_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub enum Frame {
    Stdout(Bytes),
    Stderr(Bytes),
    Ended(Ending),
    Failed(Error),
}

impl Frame {
    /// Appends the frame to `output`. Long output becomes several frames, and empty output none.
    pub fn encode(&self, output: &mut BytesMut) {
        let mut put = |kind: u8, payload: &[u8]| {
            for piece in payload.chunks(MAX_PAYLOAD_BYTES) {
                output.reserve(HEADER_BYTES + piece.len());
                output.put_u8(kind);
                output.put_uint(piece.len() as u64, 4);
                output.put_slice(piece);
            }
        };
        match self {
            Self::Stdout(bytes) => put(1, bytes),
            Self::Stderr(bytes) => put(2, bytes),
            Self::Ended(ending) => put(3, serde_json::json!(ending).to_string().as_bytes()),
            Self::Failed(error) => put(4, serde_json::json!(error).to_string().as_bytes()),
        }
    }
}

/// Reads frames from a byte stream.
pub struct FrameCodec;

impl Decoder for FrameCodec {
    type Item = Frame;
    type Error = io::Error;

    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<Frame>> {
        let Some(mut header) = input.get(..HEADER_BYTES) else { return Ok(None) };
        let (kind, length) = (header.get_u8(), header.get_u32() as usize);
        if input.len() < HEADER_BYTES + length {
            return Ok(None);
        }
        input.advance(HEADER_BYTES);
        let payload = input.split_to(length).freeze();
        Ok(Some(match kind {
            1 => Frame::Stdout(payload),
            2 => Frame::Stderr(payload),
            3 => Frame::Ended(serde_json::from_slice(&payload)?),
            4 => Frame::Failed(serde_json::from_slice(&payload)?),
            _ => return Err(io::Error::other(format!("unknown frame kind {kind}"))),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_survives_any_split_of_the_stream() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20 {
            let sent: Vec<u8> = (0..random.usize(..3 << 20)).map(|_| random.u8(..)).collect();
            let mut wire = BytesMut::new();
            Frame::Stdout(sent.clone().into()).encode(&mut wire);

            let (mut arrived, mut received) = (BytesMut::new(), Vec::new());
            while !wire.is_empty() {
                arrived.extend_from_slice(&wire.split_to(random.usize(1..=wire.len())));
                while let Some(Frame::Stdout(bytes)) = FrameCodec.decode(&mut arrived).unwrap() {
                    received.extend_from_slice(&bytes);
                }
            }
            assert!(received == sent);
        }
    }
}
