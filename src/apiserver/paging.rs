//! `continue` tokens. A token only says where to go on: the request's own path and selectors
//! still decide what may be read.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::error::ApiError;
use crate::ledger::Key;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token {
    /// The snapshot to go on in, and how many objects earlier pages held. Without it, the list goes
    /// on in the newest.
    pub pinned: Option<(u64, u32)>,
    pub after: Key,
}

impl Token {
    pub fn encode(&self) -> String {
        let fields = serde_json::json!([self.pinned, self.after.namespace, self.after.name]);
        URL_SAFE_NO_PAD.encode(fields.to_string())
    }

    pub fn decode(text: &str) -> Result<Self, ApiError> {
        let fields =
            URL_SAFE_NO_PAD.decode(text).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let (pinned, namespace, name) =
            fields.ok_or_else(|| ApiError::bad_request("the continue token is not valid"))?;
        Ok(Self { pinned, after: Key { namespace, name } })
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn a_token_reads_back_and_a_damaged_one_is_refused_or_differs(
        pinned: Option<(u64, u32)>, namespace in "\\PC{0,9}", name in "\\PC{0,9}", place: usize, noise in "\\PC"
    ) {
        let token = Token { pinned, after: Key::new(&namespace, &name) };
        let mut text = token.encode();
        proptest::prop_assert_eq!(&Token::decode(&text).unwrap(), &token);
        text.insert_str(place % text.len(), &noise);
        proptest::prop_assert_ne!(Token::decode(&text).ok(), Some(token));
    }
}
