//! The JSON pointers at which two documents differ.

use std::collections::BTreeMap;

use super::field::is_field_name;
use crate::http::json::{FieldPointer, Json, Kind};

const MOST_FIELDS: usize = 20;
const DEEPEST: usize = 12;

/// A list whose length has changed is named as a whole. A name that may itself be a value is given as `*`.
pub(super) fn changed_fields(a: Json, b: Json, volatile: &[FieldPointer]) -> Vec<String> {
    let mut search = Search { volatile, steps: Vec::new(), found: Vec::new() };
    search.compare([Some(a), Some(b)]);
    search.found
}

struct Search<'a> {
    volatile: &'a [FieldPointer],
    steps: Vec<String>,
    found: Vec<String>,
}

impl Search<'_> {
    fn compare(&mut self, sides: [Option<Json>; 2]) {
        let [a, b] = sides;
        if a.map(Json::as_bytes) == b.map(Json::as_bytes)
            || self.found.len() == MOST_FIELDS
            || self.is_volatile()
        {
            return;
        }
        let can_pair = |(a, b): &(Json, Json)| match (a.kind(), b.kind()) {
            (Kind::Array, Kind::Array) => a.members().count() == b.members().count(),
            kinds => kinds == (Kind::Object, Kind::Object),
        };
        match a.zip(b).filter(can_pair).filter(|_| self.steps.len() < DEEPEST) {
            None => self.add(),
            Some((a, b)) if a.kind() == Kind::Array => {
                for ((step, ours), (_, theirs)) in a.members().zip(b.members()) {
                    self.compare_member(step.to_string(), [Some(ours), Some(theirs)]);
                }
            }
            Some(objects) => {
                let mut fields = BTreeMap::<_, [_; 2]>::new();
                for (side, object) in <[Json; 2]>::from(objects).into_iter().enumerate() {
                    for (step, value) in object.members() {
                        fields.entry(step.to_string()).or_default()[side] = Some(value);
                    }
                }
                for (name, sides) in fields {
                    self.compare_member(if is_field_name(&name) { name } else { "*".into() }, sides);
                }
            }
        }
    }

    fn compare_member(&mut self, step: String, sides: [Option<Json>; 2]) {
        self.steps.push(step);
        self.compare(sides);
        self.steps.pop();
    }

    fn add(&mut self) {
        let pointer = self.steps.iter().flat_map(|step| ["/", step]).collect();
        if !self.found.contains(&pointer) {
            self.found.push(pointer);
        }
    }

    fn is_volatile(&self) -> bool {
        self.volatile.iter().any(|FieldPointer { steps, .. }| {
            steps.len() == self.steps.len() && steps.iter().zip(&self.steps).all(|(a, b)| a == "*" || a == b)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_differs_is_named_and_no_value_is() {
        let a = br#"{"at":1,"rows":[{"n":1},{"n":2}],"tags":[1],"by":{"ann@example.com":1},"same":{"a":1}}"#;
        let b = br#"{"at":2,"rows":[{"n":1},{"n":3}],"tags":[1,2],"by":{},"same":{ "a":1},"new":null}"#;
        let volatile = [FieldPointer::parse("/at").unwrap()];
        let fields = changed_fields(Json::parse(a).unwrap(), Json::parse(b).unwrap(), &volatile);
        assert_eq!(fields, ["/by/*", "/new", "/rows/1/n", "/tags"]);
    }
}
