//! Which JWTs are live: algorithms, the claims that must be right, and keys that come from a JWKS.

use serde_json::{Value, json};

use super::tokens::{SECRET, Signer, base64, bearer, jwt_settings, now};
use crate::harness::{Certificate, Instance, Origin, Reply, Setup, until};

const REQUIRED: &str = "defaults = { session = 'required', key.claims = ['tenant'] }\n";
const ASYMMETRIC: [&str; 9] =
    ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "EdDSA"];

/// An instance with no Redis, which JWTs have no need of.
async fn proxy(origin: &Origin, toml: &str) -> Instance {
    Setup::new(&origin.url()).toml(REQUIRED).toml(toml).start().await
}

fn jwks_settings(provider: &Origin) -> String {
    format!("session.jwt = {{ jwks = '{}/keys?p=1', issuer = 'idp', audience = 'api' }}", provider.url())
}

fn publish(provider: &Origin, keys: &[Value]) {
    provider.set("/keys", Reply::json(&json!({ "keys": keys }).to_string()));
}

fn issue(signer: &Signer, algorithm: &str, kid: &str) -> String {
    signer.bearer(
        &json!({ "alg": algorithm, "kid": kid }),
        json!({ "iss": "idp", "aud": "api", "tenant": "x" }),
    )
}

/// Checks that the token is refused, and that `explain` gives a reason with `why` in it.
async fn assert_rejected(proxy: &Instance, token: &str, why: &str) {
    assert_eq!(proxy.get_as(token, "/rows").await.status, 401, "{why}");
    let explained = proxy.explain_as(token, "/rows").await;
    assert!(explained["session"]["why"].as_str().unwrap().contains(why), "{why}: {}", explained["session"]);
}

#[tokio::test]
async fn every_algorithm_verifies_with_a_key_from_a_jwks_and_a_changed_claim_does_not() {
    let (origin, provider) = (Origin::start().await, Origin::start().await);
    let signers = ASYMMETRIC.map(|algorithm| (algorithm, Signer::new(algorithm).0));
    publish(&provider, &signers.each_ref().map(|(algorithm, signer)| signer.jwk(algorithm)));
    let proxy = proxy(&origin, &jwks_settings(&provider)).await;

    for (algorithm, signer) in &signers {
        let token = issue(signer, algorithm, algorithm);
        assert_eq!(proxy.get_as(&token, "/rows").await.text(), "v1", "{algorithm}");
        let changed =
            base64(json!({ "iss": "idp", "aud": "api", "tenant": "y", "exp": now() + 60.0 }).to_string());
        assert_rejected(&proxy, &token.replace(token.split('.').nth(1).unwrap(), &changed), "signature")
            .await;
    }
    assert_eq!((provider.calls("/keys"), &*provider.last("/keys").target), (1, "/keys?p=1"));
}

#[tokio::test]
async fn a_public_key_verifies_its_own_algorithm_and_is_never_an_hmac_secret() {
    let (origin, folder) = (Origin::start().await, tempfile::tempdir().unwrap());
    for algorithm in ["RS256", "ES256", "ES384", "EdDSA"] {
        let ((signer, pem), file) = (Signer::new(algorithm), folder.path().join(algorithm));
        std::fs::write(&file, format!("\u{feff}{}\r\n", pem.replace('\n', "\r\n"))).unwrap();
        let proxy = proxy(&origin, &format!("session.jwt.public_key = '{}'", file.display())).await;

        assert_eq!(proxy.get_as(&issue(&signer, algorithm, "any"), "/rows").await.status, 200, "{algorithm}");
        assert_rejected(&proxy, &issue(&Signer::Secret(pem.into()), "HS256", "any"), "algorithm").await;
    }
}

#[tokio::test]
async fn a_secret_verifies_each_hmac_and_no_unsigned_or_malformed_token() {
    let origin = Origin::start().await;
    let (proxy, signer) = (proxy(&origin, &jwt_settings()).await, Signer::Secret(SECRET.into()));
    for algorithm in ["HS256", "HS384", "HS512"] {
        assert_eq!(proxy.get_as(&issue(&signer, algorithm, "any"), "/rows").await.text(), "v1");
    }

    let unsigned = issue(&signer, "none", "any");
    let good = bearer(json!({ "tenant": "x" }));
    for (token, why) in [
        (&unsigned[..=unsigned.rfind('.').unwrap()], "not a JWT"),
        (&good[..=good.rfind('.').unwrap()], "signature"),
        (&format!("{good}.x"), "not a JWT"),
        (&good.replace("Bearer", "DPoP"), "not a JWT"),
        ("Bearer a.b.c", "not a JWT"),
        (&signer.bearer(&json!({ "alg": "HS256", "crit": ["b64"] }), json!({})), "crit"),
        (&bearer(json!({ "padding": "x".repeat(13_000) })), "too long"),
    ] {
        assert_rejected(&proxy, token, why).await;
    }
}

#[tokio::test]
async fn a_token_must_have_the_right_issuer_audience_times_and_required_claims() {
    let origin = Origin::start().await;
    let rules = "session.jwt = { issuer = 'idp', audience = ['api', 'app'], require.token_type = 'access' }";
    let proxy = Setup::new(&origin.url()).toml(REQUIRED).toml(&jwt_settings()).toml(rules).start().await;
    let with = |name: &str, value: Value| {
        let mut claims = json!({ "iss": "idp", "aud": "api", "token_type": "access", "tenant": "x" });
        claims[name] = value;
        bearer(claims)
    };

    assert_eq!(proxy.get_as(&with("aud", json!(["other", "app"])), "/rows").await.status, 200);
    assert_eq!(proxy.get_as(&with("nbf", json!(now() + 50.0)), "/rows").await.status, 200);
    for (name, value, why) in [
        ("iss", json!("other"), "iss"),
        ("iss", json!(null), "iss"),
        ("aud", json!(["other"]), "aud"),
        ("aud", json!(null), "aud"),
        ("token_type", json!("refresh"), "jwt.require"),
        ("exp", json!(null), "no exp"),
        ("exp", json!("9999999999"), "no exp"),
        ("nbf", json!(now() + 600.0), "nbf"),
    ] {
        assert_rejected(&proxy, &with(name, value), why).await;
    }
}

#[tokio::test]
async fn a_new_kid_is_picked_up_at_once_and_a_withdrawn_key_takes_its_tokens_with_it() {
    let (origin, provider) = (Origin::start().await, Origin::start().await);
    let (old, new) = (Signer::new("ES256").0, Signer::new("ES256").0);
    publish(&provider, &[old.jwk("old")]);
    let proxy = proxy(&origin, &jwks_settings(&provider)).await;
    let old_token = issue(&old, "ES256", "old");
    assert_eq!(proxy.get_as(&old_token, "/rows").await.status, 200);

    publish(&provider, &[new.jwk("new")]);

    assert_eq!(proxy.get_as(&issue(&new, "ES256", "new"), "/rows").await.text(), "v1");
    assert_rejected(&proxy, &old_token, "kid").await;
}

#[tokio::test]
async fn invented_kids_cost_one_reading_a_second_and_get_no_user_a_401_during_a_rotation() {
    let (origin, provider) = (Origin::start().await, Origin::start().await);
    let (old, new) = (Signer::new("EdDSA").0, Signer::new("EdDSA").0);
    publish(&provider, &[old.jwk("old")]);
    let proxy = proxy(&origin, &jwks_settings(&provider)).await;
    let status = async |signer, kid: &str| proxy.get_as(&issue(signer, "EdDSA", kid), "/rows").await.status;

    let began = now();
    assert_eq!([status(&old, "junk").await, status(&old, "junk").await], [401; 2]);
    for kid in 0..50 {
        assert!([401, 503].contains(&status(&old, &kid.to_string()).await));
    }
    assert!(f64::from(u32::try_from(provider.calls("/keys")).unwrap()) <= 2.0 + now() - began);

    provider.set("/keys", Reply::status(500));
    let failed = provider.calls("/keys") + 1;
    until("a reading has failed", async || {
        assert_eq!(status(&new, "new").await, 503);
        provider.calls("/keys") >= failed
    })
    .await;
    assert_eq!(status(&old, "old").await, 200);

    publish(&provider, &[old.jwk("old"), new.jwk("new")]);
    until("the new key is known", async || {
        let status = status(&new, "new").await;
        assert_ne!(status, 401);
        status == 200
    })
    .await;
}

#[tokio::test]
async fn a_jwks_with_no_usable_key_ends_its_tokens_and_shows_in_the_metrics() {
    let (origin, signer) = (Origin::start().await, Signer::new("EdDSA").0);
    for keys in [vec![], vec![Signer::Secret(SECRET.into()).jwk("real")]] {
        let provider = Origin::start().await;
        publish(&provider, &[signer.jwk("real")]);
        let proxy = proxy(&origin, &jwks_settings(&provider)).await;
        let token = issue(&signer, "EdDSA", "real");
        assert_eq!(proxy.get_as(&token, "/rows").await.status, 200);
        assert!(proxy.admin_get("/metrics").await.text().contains("herdless_jwks_loaded 1"));

        publish(&provider, &keys);
        proxy.get_as(&issue(&signer, "EdDSA", "unknown, so that the keys are read"), "/rows").await;

        assert_rejected(&proxy, &token, "kid").await;
        proxy.process.until_log("no signing key").await;
        assert!(proxy.admin_get("/metrics").await.text().contains("herdless_jwks_loaded 0"));
    }
}

#[tokio::test]
async fn a_required_client_stands_in_for_the_audience_and_ed25519_is_a_name_for_eddsa() {
    let (origin, provider, signer) = (Origin::start().await, Origin::start().await, Signer::new("EdDSA").0);
    let mut jwk = signer.jwk("a");
    jwk["alg"] = json!("Ed25519");
    publish(&provider, &[jwk]);
    let settings = jwks_settings(&provider).replace("audience = 'api'", "require.client_id = 'app'");
    let proxy = proxy(&origin, &settings).await;
    let token = |algorithm: &str, client: &str| {
        let claims = json!({ "iss": "idp", "client_id": client, "tenant": "x" });
        signer.bearer(&json!({ "alg": algorithm, "kid": "a" }), claims)
    };

    for algorithm in ["EdDSA", "Ed25519"] {
        assert_eq!(proxy.get_as(&token(algorithm, "app"), "/rows").await.text(), "v1");
    }
    assert_rejected(&proxy, &token("EdDSA", "other"), "jwt.require").await;
}

#[tokio::test]
async fn a_binary_secret_verifies_tokens_that_never_expire_but_no_logout_and_no_other_typ() {
    let (origin, signer) = (Origin::start().await, Signer::Secret(vec![0xfb; 32]));
    let secret = base64([0xfb; 32]).replace('-', "+").replace('_', "/");
    let settings = format!("session.jwt = {{ secret_base64 = '{secret}=', allow_no_exp = true }}");
    let token = |kind: &str, exp: Value| {
        signer.bearer(&json!({ "alg": "HS256", "typ": kind }), json!({ "tenant": "x", "exp": exp }))
    };

    let any_kind = proxy(&origin, &settings).await;
    assert_eq!(any_kind.get_as(&token("JWT", Value::Null), "/rows").await.status, 200);
    assert_rejected(&any_kind, &token("JWT", json!(1)), "expired").await;
    assert_rejected(&any_kind, &token("Logout+JWT", Value::Null), "logout").await;

    let one_kind = proxy(&origin, &settings.replace(" }", ", require.typ = 'at+jwt' }")).await;
    assert_eq!(one_kind.get_as(&token("application/at+JWT", Value::Null), "/rows").await.status, 200);
    assert_rejected(&one_kind, &token("JWT", Value::Null), "jwt.require").await;
}

#[tokio::test]
async fn keys_that_are_secret_or_not_for_this_use_are_passed_over() {
    let (origin, provider) = (Origin::start().await, Origin::start().await);
    let (rsa, secret) = (Signer::new("RS256").0, Signer::Secret(SECRET.into()));
    let marked = |kid, field: &str, value| {
        let mut jwk = rsa.jwk(kid);
        jwk[field] = json!(value);
        jwk
    };
    publish(
        &provider,
        &[json!(7), secret.jwk("secret"), marked("enc", "use", "enc"), marked("pss", "alg", "PS256")],
    );
    let proxy = proxy(&origin, &jwks_settings(&provider)).await;

    assert_eq!(proxy.get_as(&issue(&rsa, "PS256", "pss"), "/rows").await.status, 200);
    assert_rejected(&proxy, &issue(&rsa, "RS256", "pss"), "algorithm").await;
    assert_rejected(&proxy, &issue(&rsa, "RS256", "enc"), "kid").await;
    assert_rejected(&proxy, &issue(&secret, "HS256", "secret"), "kid").await;
}

#[tokio::test]
async fn until_a_bad_jwks_is_mended_no_token_is_live_and_the_log_says_why() {
    let signer = Signer::new("ES256").0;
    let token = issue(&signer, "ES256", "a");
    let (origin, certificate) = (Origin::start().await, Certificate::new());
    let cases = [
        (Reply::ok("<html>"), "jwks_uri"),
        (Reply::ok(vec![b' '; 2 << 20]), "over 1 MiB"),
        (Reply::status(302), "302"),
    ];
    let check = async |(reply, why): (Reply, &str)| {
        let provider = Origin::start_tls(&certificate).await;
        provider.set("/keys", reply);
        let more = format!(
            "session.jwt.ca = '{}'\nroute = [{{ path = '/open', session = 'optional' }}]",
            certificate.ca.display()
        );
        let proxy = Setup::new(&origin.url())
            .toml(REQUIRED)
            .toml(&jwks_settings(&provider))
            .toml(&more)
            .start()
            .await;
        proxy.process.until_log(why).await;
        assert_eq!(proxy.get_as(&token, "/rows").await.status, 503);
        assert_eq!(proxy.get_as(&token, "/open").await.detail(), "token-unchecked");

        publish(&provider, &[signer.jwk("a")]);

        until("the token is live", async || proxy.get_as(&token, "/rows").await.status == 200).await;
    };
    futures_util::future::join_all(cases.map(check)).await;
}

#[tokio::test]
async fn a_reload_with_another_secret_or_issuer_forgets_what_was_verified_and_stored() {
    let origin = Origin::start().await;
    let proxy = proxy(&origin, &jwt_settings()).await;
    let token = bearer(json!({ "iss": "idp", "tenant": "x" }));
    assert_eq!(proxy.get_as(&token, "/rows").await.text(), "v1");

    proxy.rewrite_config("session.jwt.issuer = 'idp'");
    proxy.reload().await;
    assert_eq!(proxy.get_as(&token, "/rows").await.text(), "v2");

    proxy.rewrite_config("session.jwt.secret = 'another'");
    proxy.reload().await;
    assert_rejected(&proxy, &token, "signature").await;
}
