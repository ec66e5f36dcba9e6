//! Follows OCI's indexes and manifests, and Docker's, which have the same fields.

use std::io;

use cordon_tree::invalid;
use oci_spec::image::Descriptor;
use serde::Deserialize;

use crate::blob::Blob;
use crate::plan::Plan;
use crate::platform;

const MAX_INDEX_DEPTH: usize = 8;

/// An index or a manifest. Its fields tell which, since a media type is often missing.
#[derive(Deserialize)]
struct Document {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Clone, Copy)]
pub enum Role {
    Manifest,
    Content,
}

/// Plans the image for this host that `top` leads to. `locate` says where each part is.
pub fn plan(
    mut top: Blob,
    locate: impl Fn(&Descriptor, Role) -> io::Result<Blob>,
) -> io::Result<Plan> {
    for _ in 0..MAX_INDEX_DEPTH {
        match top.parse()? {
            Document { manifests: Some(variants), .. } => {
                top = locate(for_this_host(&variants.iter().collect::<Vec<_>>())?, Role::Manifest)?;
            }
            Document { config: Some(config), layers, .. } => {
                let layers = layers.iter().flatten().map(|layer| locate(layer, Role::Content));
                return Plan::new(
                    &locate(&config, Role::Content)?,
                    layers.collect::<Result<_, _>>()?,
                );
            }
            _ => {
                return Err(invalid("its manifest is in neither OCI's format nor Docker's second"));
            }
        }
    }
    Err(invalid(format!("its indexes nest more than {MAX_INDEX_DEPTH} deep")))
}

/// Picks among the variants of one image. Of several for this architecture, that for the oldest
/// processor is taken: one for `amd64/v3` dies of an illegal instruction on some hosts.
pub fn for_this_host<'a>(variants: &[&'a Descriptor]) -> io::Result<&'a Descriptor> {
    let (mut offered, mut fitting) = (Vec::new(), Vec::new());
    for &variant in variants {
        let Some(label) = variant.platform() else { continue };
        let name = format!("{}/{}", label.os(), label.architecture());
        if platform::runs_here(&name) {
            fitting.push((label.variant(), variant));
        }
        offered.push(name);
    }
    if let Some((_, plainest)) = fitting.into_iter().min_by_key(|&(level, _)| level) {
        return Ok(plainest);
    }
    let mut unlabelled = variants.iter().filter(|variant| variant.platform().is_none());
    match (unlabelled.next(), unlabelled.next()) {
        (Some(only), None) => Ok(only),
        (Some(_), Some(_)) => {
            Err(invalid("it holds several images that no name or platform tells apart"))
        }
        (None, _) if offered.is_empty() => Err(invalid("an index lists no image")),
        (None, _) => Err(platform::refuse(&offered.join(", "))),
    }
}
