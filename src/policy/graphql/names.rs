//! Which field each key of a GraphQL response stands for, since an operation can give any field any alias.

use std::collections::HashMap;
use std::sync::Arc;

/// The keys that one request's operations do not use for the field of the same name. They are taken
/// together, wherever in an operation they stand, so a key that is used for two fields stands for neither.
#[derive(Clone, Debug, Default)]
pub(crate) struct FieldNames(Arc<HashMap<String, Option<String>>>);

impl FieldNames {
    /// `None` if that depends on where the key stands.
    pub(super) fn field<'a>(&'a self, key: &'a str) -> Option<&'a str> {
        self.0.get(key).map_or(Some(key), Option::as_deref)
    }
}

/// From each key that a request asks for, with the name of its field.
impl FromIterator<(String, String)> for FieldNames {
    fn from_iter<T: IntoIterator<Item = (String, String)>>(selected: T) -> Self {
        let mut fields = HashMap::<String, Option<String>>::new();
        for (key, name) in selected {
            fields.entry(key).or_insert_with(|| Some(name.clone())).take_if(|known| *known != name);
        }
        fields.retain(|key, name| name.as_ref() != Some(key));
        Self(Arc::new(fields))
    }
}
