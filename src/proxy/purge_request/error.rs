//! Why a request for a purge is refused.

use super::target::MOST_TARGETS;
use crate::route::UrlError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum PurgeError {
    #[error("{target}: {cause}")]
    BadUrl { target: String, cause: UrlError },
    #[error("{0}: the tag is empty")]
    EmptyTag(String),
    #[error("name at most {MOST_TARGETS} tags or paths at a time")]
    TooManyTargets,
    #[error("the header for tags names none")]
    NoTags,
    #[error("name the tags, in a header such as xkey-purge or X-Cache-Tags")]
    NoTagHeader,
    /// This and the next two name a header, or the URL.
    #[error("{0} is not UTF-8")]
    NotText(String),
    #[error("{0} may hold only literal alternatives such as (a|b), or a prefix such as ^/shop/")]
    NotLiteral(String),
    #[error("{0} has too many alternatives")]
    TooManyAlternatives(String),
}
