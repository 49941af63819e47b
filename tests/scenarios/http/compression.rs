//! One origin call for every `Accept-Encoding`, and bytes that each client can read.

use std::io::Read;

use crate::harness::{Answer, Reply, Rig, gzip, until_some};

fn menu() -> String {
    r#"{"dish": "lentil soup", "price": 4}"#.repeat(200)
}

fn decoded(answer: &Answer) -> String {
    let bytes = &answer.body[..];
    let reader: Box<dyn Read> = match answer.header("content-encoding") {
        None => Box::new(bytes),
        Some("gzip") => Box::new(flate2::read::GzDecoder::new(bytes)),
        Some("br") => Box::new(brotli::Decompressor::new(bytes, 4096)),
        Some("zstd") => Box::new(zstd::Decoder::new(bytes).unwrap()),
        Some(other) => panic!("unknown encoding {other}"),
    };
    std::io::read_to_string(reader).unwrap()
}

/// Asks until the copy comes compressed, which may happen behind the first requests.
async fn compressed(rig: &Rig, accepted: &str) -> Answer {
    until_some(&format!("a copy for {accepted}"), async || {
        let answer = rig.get("/menu").header("accept-encoding", accepted).await;
        answer.header("content-encoding").is_some().then_some(answer)
    })
    .await
}

#[tokio::test]
async fn one_origin_call_serves_every_encoding() {
    let rig = Rig::start().await;
    rig.origin.set("/menu", Reply::json(&menu()).header("vary", "Accept-Encoding"));

    for encoding in ["gzip", "br", "zstd"] {
        let answer = compressed(&rig, encoding).await;
        assert_eq!((answer.header("content-encoding"), decoded(&answer)), (Some(encoding), menu()));
        assert!(answer.body.len() < menu().len() / 10);
    }
    for list in ["gzip, deflate, br", "gzip, deflate, br, zstd"] {
        assert_eq!(decoded(&compressed(&rig, list).await), menu());
    }

    let fill = rig.origin.last("/menu");
    assert_eq!((fill.call, fill.header("accept-encoding")), (1, Some("identity")));
}

#[tokio::test]
async fn a_plain_client_can_read_what_a_gzip_client_filled() {
    let rig = Rig::start().await;
    rig.origin.set("/menu", Reply::json(&menu()));

    let packed = compressed(&rig, "gzip").await;
    let plain = rig.get("/menu").await;

    assert_eq!(plain.text(), menu());
    assert_eq!([plain.listed("vary"), packed.listed("vary")], [["accept-encoding"]; 2]);
}

#[tokio::test]
async fn a_plain_client_can_read_what_an_origin_gzipped_unasked() {
    let rig = Rig::start().await;
    rig.origin.set("/menu", Reply::json("").body(gzip(menu())).header("content-encoding", "gzip"));
    assert_eq!(decoded(&rig.get("/menu").header("accept-encoding", "gzip").await), menu());

    let plain = rig.get("/menu").header("accept-encoding", "identity").await;

    assert_eq!(plain.header("content-encoding"), None);
    assert_eq!(plain.text(), menu());
}

#[tokio::test]
async fn an_encoding_that_the_client_refuses_is_not_used() {
    let rig = Rig::start().await;
    rig.origin.set("/menu", Reply::json(&menu()));

    assert_eq!(compressed(&rig, "zstd;q=0, br;q=0, gzip").await.header("content-encoding"), Some("gzip"));
    assert_eq!(rig.get("/menu").header("accept-encoding", "gzip;q=0").await.text(), menu());
}

#[tokio::test]
async fn a_compressed_copy_has_a_weak_etag_that_still_validates() {
    let rig = Rig::start().await;
    rig.origin.set("/menu", Reply::json(&menu()).header("etag", "\"one\""));

    assert_eq!(compressed(&rig, "gzip").await.header("etag"), Some("W/\"one+coded\""));
    assert_eq!(rig.get("/menu").await.header("etag"), Some("\"one\""));
    let again =
        rig.get("/menu").header("accept-encoding", "gzip").header("if-none-match", "W/\"one+coded\"").await;
    assert_eq!(again.status, 304);
}

#[tokio::test]
async fn a_range_counts_the_plain_bytes() {
    let rig = Rig::start().await;
    rig.origin.set("/menu", Reply::json(&menu()));
    compressed(&rig, "gzip").await;

    let part = rig.get("/menu").header("accept-encoding", "gzip").header("range", "bytes=2-5").await;

    assert_eq!((part.status, part.header("content-encoding"), part.text()), (206, None, "dish"));
}

#[tokio::test]
async fn small_bodies_images_and_no_transform_are_left_alone() {
    let rig = Rig::start().await;
    rig.origin.set("/small", Reply::json("{}"));
    rig.origin.set("/image", Reply::ok(menu()).header("content-type", "image/png"));
    rig.origin.set("/signed", Reply::json(&menu()).header("cache-control", "no-transform"));

    for path in ["/small", "/image", "/signed"].repeat(3) {
        let answer = rig.get(path).header("accept-encoding", "gzip").await;
        assert_eq!(answer.header("content-encoding"), None, "{path}");
    }
}

#[tokio::test]
async fn with_compress_off_the_origins_encodings_are_variants() {
    let rig = Rig::with("defaults.compress = false").await;
    rig.origin.on("/menu", |seen| {
        let plain = Reply::json(&menu()).header("vary", "accept-encoding");
        match seen.header("accept-encoding") {
            Some("gzip") => plain.body(gzip(menu())).header("content-encoding", "gzip"),
            _ => plain,
        }
    });

    for _ in 0..2 {
        assert_eq!(rig.get("/menu").header("accept-encoding", "gzip").await.body, gzip(menu()));
        assert_eq!(rig.get("/menu").header("accept-encoding", "br").await.text(), menu());
    }

    assert_eq!(rig.origin.calls("/menu"), 2);
}

#[tokio::test]
async fn the_tag_of_a_compressed_answer_works_in_if_match() {
    for tag in ["\"7\"", "W/\"7\""] {
        let rig = Rig::start().await;
        rig.origin.set("/menu", Reply::json(&menu()).header("etag", tag));
        let read = compressed(&rig, "gzip").await;

        rig.call("PUT", "/menu").header("if-match", read.header("etag").unwrap()).await;

        assert_eq!(rig.origin.last("/menu").header("if-match"), Some(tag));
    }
}
