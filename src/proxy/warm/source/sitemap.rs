//! The XML of a sitemap or a sitemap index, as sitemaps.org defines them.

use std::error::Error as _;

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::Event;
use serde::{Deserialize, Serialize};

/// What a list, a sitemap or a sitemap index names.
#[derive(Default, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Listing {
    pub(crate) urls: Vec<String>,
    /// Further sitemaps to read.
    pub(crate) sitemaps: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SitemapError {
    #[error("this is no sitemap, which starts with <urlset> or <sitemapindex>")]
    NoSitemap,
    #[error("the sitemap ends before its closing tag")]
    CutShort,
    #[error("unknown entity; write & as &amp;")]
    UnknownEntity,
    #[error("a <loc> holds a URL, and no tags")]
    TagInLocation,
    /// The parser's message, made safe to print.
    #[error("{0}")]
    Xml(String),
}

/// Returns what the document names, or the number of the line that is wrong and why.
pub(super) fn parse(xml: &str) -> Result<Listing, (usize, SitemapError)> {
    let mut reader = Reader::from_str(xml);
    read_document(&mut reader).map_err(|error| {
        let read = usize::try_from(reader.buffer_position()).unwrap_or(usize::MAX);
        (xml.bytes().take(read).filter(|&byte| byte == b'\n').count() + 1, error)
    })
}

fn read_document(reader: &mut Reader<&[u8]>) -> Result<Listing, SitemapError> {
    let (mut listing, mut depth, mut is_index) = (Listing::default(), 0_usize, None);
    reader.config_mut().expand_empty_elements = true;
    // A sitemap that comes from a template often has the `&` of a query unescaped.
    reader.config_mut().allow_dangling_amp = true;
    loop {
        match next(reader)? {
            // The `<image:loc>` of a page's picture lies one level deeper, and is no page.
            Event::Start(tag) if depth == 2 && tag.local_name().as_ref() == "loc" => {
                let found = if is_index == Some(true) { &mut listing.sitemaps } else { &mut listing.urls };
                found.extend(Some(read_location(reader)?).filter(|url| !url.is_empty()));
            }
            Event::Start(tag) => {
                if depth == 0 {
                    is_index = Some(match tag.local_name().as_ref() {
                        "urlset" => false,
                        "sitemapindex" => true,
                        _ => return Err(SitemapError::NoSitemap),
                    });
                }
                depth += 1;
            }
            Event::End(_) => depth = depth.saturating_sub(1),
            Event::Eof if depth > 0 => return Err(SitemapError::CutShort),
            Event::Eof => return is_index.map(|_| listing).ok_or(SitemapError::NoSitemap),
            _ => {}
        }
    }
}

/// The text up to the end of a `<loc>`.
fn read_location(reader: &mut Reader<&[u8]>) -> Result<String, SitemapError> {
    let mut url = String::new();
    loop {
        match next(reader)? {
            Event::Text(text) => url.push_str(&text),
            Event::CData(text) => url.push_str(&text),
            // This is a query's parameter that has a `;` after it, and no entity.
            Event::GeneralRef(name) if name.contains('=') => url.extend(["&", &name, ";"]),
            Event::GeneralRef(name) => {
                let reference = format!("&{};", &*name);
                url.push_str(&unescape(&reference).map_err(|_| SitemapError::UnknownEntity)?);
            }
            Event::Start(_) => return Err(SitemapError::TagInLocation),
            Event::End(_) => return Ok(url.trim().into()),
            Event::Eof => return Err(SitemapError::CutShort),
            _ => {}
        }
    }
}

fn next<'a>(reader: &mut Reader<&'a [u8]>) -> Result<Event<'a>, SitemapError> {
    // The error may quote the document, which must not reach a terminal as control characters.
    reader.read_event().map_err(|error| {
        let cause = error.source().unwrap_or(&error).to_string();
        SitemapError::Xml(
            cause.chars().take(200).map(|c| if c.is_control() { '\u{fffd}' } else { c }).collect(),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_locations_of_pages_are_taken() {
        let xml = r#"
            <?xml version="1.0" encoding="UTF-8"?><?xml-stylesheet type="text/xsl" href="/sitemap.xsl"?>
            <urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9" xmlns:image="i" xmlns:xhtml="x">
              <!-- <url><loc>/hidden</loc></url> -->
              <url><loc>https://shop.test/a?x=1&amp;y=&#50;</loc><lastmod>2026-03-02</lastmod>
                <xhtml:link rel="alternate" hreflang="de" href="https://shop.test/de/a"/>
                <image:image><image:loc>https://cdn.test/a.jpg</image:loc></image:image></url>
              <url><loc>
                <![CDATA[https://shop.test/b?x=1&y=2]]>
              </loc></url>
              <url><loc>/c?x=1&y=2&amp;z=3&w=4;5</loc></url>
              <url><loc/></url>
            </urlset>"#;
        assert_eq!(
            parse(xml).unwrap().urls,
            ["https://shop.test/a?x=1&y=2", "https://shop.test/b?x=1&y=2", "/c?x=1&y=2&z=3&w=4;5"]
        );
    }

    #[test]
    fn an_index_names_sitemaps_whatever_its_prefix() {
        let xml =
            "<s:sitemapindex xmlns:s='s'><s:sitemap><s:loc>/a.xml?p=2</s:loc></s:sitemap></s:sitemapindex>";
        assert_eq!(parse(xml).unwrap(), Listing { urls: vec![], sitemaps: vec!["/a.xml?p=2".into()] });
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (xml, line, cause) in [
            ("<!doctype html>\n<html>", 2, "no sitemap"),
            ("<?xml version='1.0'?>", 1, "no sitemap"),
            ("<urlset>\n<url><loc>/a</loc></url>", 2, "ends before"),
            ("<urlset>\n\n<url><loc>/a</url></urlset>", 3, "`</loc>`"),
            ("<!DOCTYPE u [<!ENTITY e 'x'>]><urlset><url><loc>&e;</loc></url></urlset>", 1, "unknown entity"),
        ] {
            let error = parse(xml).unwrap_err();
            assert!(error.0 == line && error.1.to_string().contains(cause), "{xml}: {error:?}");
        }
    }
}
