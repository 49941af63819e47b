//! What lookups and permission checks do when the origin fails, and how much of it they may use.
//! They are one mechanism, so each test runs for both.

use serde_json::json;

use crate::harness::{Crowd, Reply, Rig, Seen, until};

/// Each has `/me` asked about a token, with these further settings.
async fn rigs(times: &str, more: &str) -> [Rig; 2] {
    let lookup =
        format!("session.lookup = {{ path = '/me', {times} }}\ndefaults.key.claims = ['role']\n{more}");
    let check = format!("defaults.authorize = {{ path = '/me', key = ['/role'], {times} }}\n{more}");
    let rigs = [Rig::with(&lookup).await, Rig::with(&check).await];
    for rig in &rigs {
        rig.origin.on("/me", me);
        assert_eq!(rig.get_as("ann", "/rows").await.text(), "v1");
        until("it is stored", async || is_hit(rig, "ann").await).await;
    }
    rigs
}

fn me(seen: &Seen) -> Reply {
    let is_known = matches!(seen.header("authorization"), Some("ann" | "bob"));
    let profile = json!({ "role": "member", "history": vec![json!({ "page": 1 }); 8000] });
    if is_known { Reply::json(&profile.to_string()) } else { Reply::status(401) }
}

async fn is_hit(rig: &Rig, token: &str) -> bool {
    rig.get_as(token, "/rows").await.cache_status().contains("hit")
}

/// Ann reads until her result has been asked for again.
async fn until_renewal(rig: &Rig, expects_hits: bool) {
    let calls = rig.origin.calls("/me");
    until("the origin is asked again", async || {
        assert!(is_hit(rig, "ann").await || !expects_hits);
        rig.origin.calls("/me") > calls
    })
    .await;
}

#[tokio::test]
async fn grace_gives_hits_while_the_origin_fails_but_not_to_a_new_token_or_after_a_purge() {
    for rig in rigs("refresh = '200ms', grace = '1h'", "").await {
        rig.origin.set("/me", Reply::status(503));

        until_renewal(&rig, true).await;

        assert!(is_hit(&rig, "ann").await && !is_hit(&rig, "bob").await);
        rig.purge(json!({ "all": true, "soft": true })).await;
        assert!(!is_hit(&rig, "ann").await);
    }
}

#[tokio::test]
async fn grace_covers_an_origin_that_hangs() {
    for rig in rigs("refresh = '200ms', grace = '1h'", "").await {
        let _held = rig.origin.hold("/me");

        until_renewal(&rig, true).await;

        assert!(is_hit(&rig, "ann").await);
    }
}

#[tokio::test]
async fn hits_end_with_the_grace_and_by_default_there_is_none() {
    for times in ["refresh = '200ms'", "refresh = '200ms', grace = '200ms'"] {
        for rig in rigs(times, "").await {
            rig.origin.set("/me", Reply::status(503));

            until("hits have ended", async || !is_hit(&rig, "ann").await).await;
        }
    }
}

#[tokio::test]
async fn a_refusal_leaves_no_grace_for_a_later_outage() {
    for rig in rigs("refresh = '200ms', grace = '1h'", "").await {
        rig.origin.set("/me", Reply::status(403));
        until("she is refused", async || !is_hit(&rig, "ann").await).await;

        rig.origin.set("/me", Reply::status(503));
        until_renewal(&rig, false).await;

        assert!(!is_hit(&rig, "ann").await);
    }
}

#[tokio::test]
async fn a_result_from_just_after_a_purge_is_trusted_only_until_settle_has_passed() {
    for rig in rigs("refresh = '1h'", "defaults.settle = '2s'").await {
        rig.purge(json!({ "all": true })).await;
        // A replica that lags still knows her.
        rig.get_as("ann", "/rows").await;
        rig.origin.set("/me", Reply::status(403));

        until("she is refused", async || {
            matches!(rig.get_as("ann", "/rows").await.detail(), "token-not-live" | "not-authorized")
        })
        .await;
    }
}

#[tokio::test]
async fn a_failure_is_backed_off_for_its_retry_after() {
    for rig in rigs("refresh = '1h'", "").await {
        rig.origin.set("/me", Reply::status(503).header("retry-after", "60"));
        let calls = rig.origin.calls("/me");

        for _ in 0..20 {
            assert!(!is_hit(&rig, "bob").await);
        }

        assert_eq!(rig.origin.calls("/me"), calls + 1);
    }
}

#[tokio::test]
async fn unknown_credentials_leave_half_of_the_upstream_to_those_that_are_known() {
    for rig in rigs("refresh = '1h'", "upstream.max_concurrency = 4").await {
        let (release, released) = tokio::sync::watch::channel(false);
        rig.origin.on_async("/me", move |seen| {
            let mut released = released.clone();
            async move {
                if seen.header("authorization").is_some_and(|token| token.starts_with("invented")) {
                    released.wait_for(|&is_released| is_released).await.unwrap();
                }
                me(&seen)
            }
        });
        let calls = rig.origin.calls("/me");
        let flood: Crowd = (0..20).map(|n| rig.get_as(&format!("invented{n}"), "/rows")).collect();
        rig.origin.until_calls("/me", calls + 2).await;

        // The header gives her a result of her own to ask for.
        assert_eq!(rig.get_as("ann", "/other").header("x-org", "1").await.text(), "v1");

        assert_eq!(flood.answered(), 0);
        release.send(true).unwrap();
        flood.answers().await;
    }
}

#[tokio::test]
async fn only_the_claims_in_use_are_kept() {
    for rig in rigs("refresh = '1h'", "").await {
        assert!(rig.stat("/memory/bytes").await < 8000);
    }
}

#[tokio::test]
async fn a_large_claim_in_use_is_keyed_by_its_hash_and_is_neither_forwarded_nor_made_a_tag() {
    let settings = "
        session = { lookup.path = '/me', forward.groups = 'x-groups' }
        defaults.key.claims = ['groups']
        route = [{ path = '/tagged', tags = ['group:{claims.groups}'] }]";
    let rig = Rig::with(settings).await;
    rig.origin.on("/me", |seen| {
        let group = match seen.header("authorization") {
            Some("ann" | "bob") => 1,
            Some("cat") => 2,
            _ => return Reply::status(401),
        };
        Reply::json(&json!({ "groups": vec![group; 5000] }).to_string())
    });

    for (token, version) in [("ann", "v1"), ("bob", "v1"), ("cat", "v2")] {
        assert_eq!(rig.get_as(token, "/rows").await.text(), version);
    }

    assert!(rig.stat("/memory/bytes").await < 16_000);
    assert_eq!(rig.origin.last("/rows").header("x-groups"), None);
    assert_eq!(rig.get_as("ann", "/tagged").await.detail(), "missing-claim");
}

#[tokio::test]
async fn with_no_memory_tier_redis_remembers_for_refresh_and_grace() {
    for rig in rigs("refresh = '200ms', grace = '1h'", "memory.size = 0").await {
        rig.origin.set("/me", Reply::status(503));

        until_renewal(&rig, true).await;

        assert!(is_hit(&rig, "ann").await);
    }
}
