//! What models' replies take, and what that costs.

use std::fmt;
use std::ops::{Add, AddAssign};

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The sum over some replies, with tokens as the provider counted them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub replies: u64,
    /// With those that were read from the cache or written to it.
    pub input_tokens: u64,
    pub cached_tokens: u64,
    pub cache_write_tokens: u64,
    /// With those of the reasoning.
    pub output_tokens: u64,
    pub reasoning_tokens: u64,
    /// `None` if the price of any reply is unknown.
    pub dollars: Option<f64>,
}

impl Usage {
    pub const NOTHING: Self = Self {
        replies: 0,
        input_tokens: 0,
        cached_tokens: 0,
        cache_write_tokens: 0,
        output_tokens: 0,
        reasoning_tokens: 0,
        dollars: Some(0.0),
    };

    /// Reads one response of Chat Completions, Responses or Messages.
    pub fn from_response(response: &Value) -> Self {
        let usage = &response["usage"];
        // Messages leaves what a compaction took out of its totals.
        let iterations = usage["iterations"].as_array().into_iter().flatten();
        let compactions = iterations.filter(|iteration| iteration["type"] == "compaction");
        let whole = Self::read(usage);
        let sum = compactions.map(Self::read).fold(whole, Add::add);
        Self { replies: 1, dollars: whole.dollars, ..sum }
    }

    fn read(usage: &Value) -> Self {
        let count = |places: &[&str]| {
            places.iter().find_map(|place| usage.pointer(place)?.as_u64()).unwrap_or(0)
        };
        let (read, written) = ("/cache_read_input_tokens", "/cache_creation_input_tokens");
        // Messages alone leaves the cache's tokens out of its input.
        let whole_input = count(&["/input_tokens"])
            .saturating_add(count(&[read]))
            .saturating_add(count(&[written]));
        let input_tokens = usage["prompt_tokens"].as_u64().unwrap_or(whole_input);
        // Some providers count the reasoning in the total alone.
        let all_but_input = count(&["/total_tokens"]).saturating_sub(input_tokens);
        Self {
            replies: 1,
            input_tokens,
            cached_tokens: count(&[
                read,
                "/prompt_tokens_details/cached_tokens",
                "/input_tokens_details/cached_tokens",
                "/prompt_cache_hit_tokens",
            ]),
            cache_write_tokens: count(&[
                written,
                "/prompt_tokens_details/cache_write_tokens",
                "/input_tokens_details/cache_write_tokens",
            ]),
            output_tokens: count(&["/completion_tokens", "/output_tokens"]).max(all_but_input),
            reasoning_tokens: count(&[
                "/completion_tokens_details/reasoning_tokens",
                "/output_tokens_details/reasoning_tokens",
                "/output_tokens_details/thinking_tokens",
            ]),
            dollars: usage["cost"].as_f64().filter(|dollars| *dollars >= 0.0),
        }
    }

    /// What has been added since it was `earlier`.
    pub(crate) fn since(self, earlier: Self) -> Self {
        Self {
            replies: self.replies.saturating_sub(earlier.replies),
            input_tokens: self.input_tokens.saturating_sub(earlier.input_tokens),
            cached_tokens: self.cached_tokens.saturating_sub(earlier.cached_tokens),
            cache_write_tokens: self.cache_write_tokens.saturating_sub(earlier.cache_write_tokens),
            output_tokens: self.output_tokens.saturating_sub(earlier.output_tokens),
            reasoning_tokens: self.reasoning_tokens.saturating_sub(earlier.reasoning_tokens),
            dollars: self.dollars.zip(earlier.dollars).map(|(now, then)| now - then),
        }
    }

    pub fn tokens(self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl Default for Usage {
    fn default() -> Self {
        Self::NOTHING
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            replies: self.replies.saturating_add(other.replies),
            input_tokens: self.input_tokens.saturating_add(other.input_tokens),
            cached_tokens: self.cached_tokens.saturating_add(other.cached_tokens),
            cache_write_tokens: self.cache_write_tokens.saturating_add(other.cache_write_tokens),
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
            reasoning_tokens: self.reasoning_tokens.saturating_add(other.reasoning_tokens),
            dollars: self.dollars.zip(other.dollars).map(|(a, b)| a + b),
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl std::iter::Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(usages: I) -> Self {
        usages.fold(Self::NOTHING, Add::add)
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} tokens in", self.input_tokens)?;
        if self.cached_tokens > 0 {
            write!(f, " ({} cached)", self.cached_tokens)?;
        }
        write!(f, ", {} out, ", self.output_tokens)?;
        match self.dollars {
            Some(dollars) if dollars < 1.0 => write!(f, "${dollars:.4}"),
            Some(dollars) => write!(f, "${dollars:.2}"),
            None => f.write_str("cost unknown"),
        }
    }
}

/// Dollars for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cached: f64,
    pub cache_write: f64,
}

impl Price {
    /// `None` for a reply whose tokens the server did not count.
    pub fn of(self, usage: Usage) -> Option<f64> {
        let Usage { input_tokens, cached_tokens, cache_write_tokens, output_tokens, .. } = usage;
        let fresh = input_tokens.saturating_sub(cached_tokens).saturating_sub(cache_write_tokens);
        let millionths = fresh as f64 * self.input
            + cached_tokens as f64 * self.cached
            + cache_write_tokens as f64 * self.cache_write
            + output_tokens as f64 * self.output;
        (usage.tokens() > 0).then_some(millionths / 1e6)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const PRICE: Price = Price { input: 3.0, output: 15.0, cached: 0.3, cache_write: 3.75 };

    #[test]
    fn each_format_counts_the_cache_once() {
        for usage in [
            json!({"prompt_tokens": 1000, "completion_tokens": 50, "prompt_tokens_details": {"cached_tokens": 900}}),
            json!({"input_tokens": 1000, "output_tokens": 50, "input_tokens_details": {"cached_tokens": 900}}),
            json!({"input_tokens": 100, "output_tokens": 50, "cache_read_input_tokens": 900}),
            json!({"prompt_tokens": 1000, "completion_tokens": 50, "cache_read_input_tokens": 900}),
            json!({"prompt_tokens": 1000, "completion_tokens": 5, "total_tokens": 1050, "prompt_cache_hit_tokens": 900}),
            json!({"input_tokens": 60, "output_tokens": 20, "cache_read_input_tokens": 900, "iterations": [
                {"type": "compaction", "input_tokens": 40, "output_tokens": 30},
                {"type": "message", "input_tokens": 60, "output_tokens": 20},
            ]}),
        ] {
            let read = Usage::from_response(&json!({"usage": usage}));
            let counts = (read.input_tokens, read.cached_tokens, read.output_tokens);
            assert_eq!(counts, (1000, 900, 50), "{usage}");
            assert_eq!(PRICE.of(read), Some((300.0 + 270.0 + 750.0) / 1e6));
        }
    }

    #[test]
    fn one_unknown_price_makes_the_total_unknown() {
        let priced = Usage::from_response(&json!({"usage": {"prompt_tokens": 1, "cost": 0.25}}));
        let uncounted = Usage::from_response(&json!({}));
        assert_eq!(PRICE.of(uncounted), None);
        assert_eq!((priced + priced).dollars, Some(0.5));
        assert_eq!((priced + uncounted).to_string(), "1 tokens in, 0 out, cost unknown");
    }
}
