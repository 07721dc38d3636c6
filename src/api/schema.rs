//! Schemas in the form that Kubernetes' tools read.

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{Schema, SchemaGenerator};
use serde_json::Value;

/// The schema that `describe` gives, with no references, so that it is valid in OpenAPI v2, in v3
/// and in a CRD.
pub fn inline_schemas(describe: fn(&mut SchemaGenerator) -> Schema) -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
    let mut schema = describe(&mut settings.into_generator());
    RecursiveTransform(|schema: &mut Schema| {
        // The API server would write a CRD's defaults into users' objects.
        schema.remove("default");
        if let Some(Value::String(description)) = schema.get_mut("description") {
            *description = description.replace('\n', " ");
        }
    })
    .transform(&mut schema);
    schema.to_value()
}
