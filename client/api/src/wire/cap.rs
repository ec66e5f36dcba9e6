//! What a command's `max_output_bytes` leaves of its output.

use std::collections::VecDeque;

/// Keeps the start and the end of a stream.
pub struct Cap {
    head_room: usize,
    tail: VecDeque<u8>,
    tail_bytes: usize,
    pub omitted_bytes: u64,
}

impl Cap {
    pub fn new(max_bytes: Option<usize>) -> Self {
        let (head_room, tail_bytes) =
            max_bytes.map_or((usize::MAX, 0), |max| (max.div_ceil(2), max / 2));
        Self { head_room, tail: VecDeque::new(), tail_bytes, omitted_bytes: 0 }
    }

    /// Returns what may be passed on now.
    pub fn admit(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        let head = bytes.len().min(self.head_room);
        self.head_room -= head;
        self.tail.extend(&bytes[head..]);
        bytes.truncate(head);
        let excess = self.tail.len().saturating_sub(self.tail_bytes);
        self.tail.drain(..excess);
        self.omitted_bytes += excess as u64;
        bytes
    }

    /// Returns the rest, after a mark if anything was cut.
    pub fn finish(&mut self) -> Vec<u8> {
        let mut bytes = match self.omitted_bytes {
            0 => Vec::new(),
            omitted => format!("\n[... {omitted} bytes omitted ...]\n").into_bytes(),
        };
        bytes.append(&mut std::mem::take(&mut self.tail).into());
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cap_keeps_both_ends_however_the_stream_is_split() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let stream: Vec<u8> = (0..random.usize(..200)).map(|_| random.u8(..)).collect();
            let max_bytes = random.usize(..200);
            let mut cap = Cap::new(Some(max_bytes));
            let pieces = stream.chunks(random.usize(1..50));
            let mut kept: Vec<u8> = pieces.flat_map(|piece| cap.admit(piece.to_vec())).collect();
            kept.extend(cap.finish());

            let omitted = stream.len().saturating_sub(max_bytes);
            let mut expected = stream.clone();
            if omitted > 0 {
                let (head, mark) =
                    (max_bytes.div_ceil(2), format!("\n[... {omitted} bytes omitted ...]\n"));
                expected.splice(head..head + omitted, mark.bytes());
            }
            assert_eq!((kept, cap.omitted_bytes), (expected, omitted as u64));
        }
    }
}
