//! Which objects a request is about.

use crate::api::Object;
use crate::selector::{FieldSelector, LabelSelector, Labels};

pub const SELECTABLE_FIELDS: [&str; 3] = ["metadata.name", "metadata.namespace", "status.state"];

#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// The namespace in the request's path.
    pub namespace: Option<String>,
    pub labels: LabelSelector,
    pub fields: FieldSelector,
}

impl Filter {
    pub fn admits(&self, object: &Object) -> bool {
        let identity = &object.identity;
        self.admits_parts(
            &identity.key.namespace,
            &identity.key.name,
            object.state,
            &identity.labels,
        )
    }

    pub(super) fn admits_parts(
        &self,
        namespace: &str,
        name: &str,
        state: &str,
        labels: &Labels,
    ) -> bool {
        let value_of = |field: &str| match field {
            "metadata.name" => name,
            "metadata.namespace" => namespace,
            _ => state,
        };
        self.namespace.as_deref().is_none_or(|only| only == namespace)
            && self.fields.matches(value_of)
            && self.labels.matches(labels)
    }

    /// The one namespace that can hold matches, if there is one.
    pub(super) fn only_namespace(&self) -> Option<&str> {
        self.namespace.as_deref().or_else(|| self.fields.pinned("metadata.namespace"))
    }

    pub fn has_selector(&self) -> bool {
        !self.labels.0.is_empty() || !self.fields.0.is_empty()
    }
}
