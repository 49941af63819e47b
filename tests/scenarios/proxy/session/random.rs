//! A seeded mix of users, tokens and writes on two instances, in which every answer is checked
//! against what the origin would have said to that request.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::tokens::{Signer, bearer, jwt_settings, now};
use crate::harness::{Answer, Reply, Rig, Seen};

const CLIENTS: u64 = 12;
const STEPS: usize = 150;
const TENANTS: [&str; 3] = ["7", r#""7""#, r#""acme""#];

/// Short lifetimes keep fills, refreshes and stale answers overlapping all the time.
const ROUTES: &str = "
    defaults = { refresh = '60ms', key = { claims = ['tenant', 'role'], ignore_vary = ['authorization'] } }
    [[route]]
    path = '/rows/{id}'
    tags = ['rows:{claims.tenant}']
    invalidates = { tags = ['rows:{claims.tenant}'], own_path = false }
    [[route]]
    path = '/members/{id}'
    session = 'required'
    mode = 'wait'
    [[route]]
    path = '/loose/{id}'
    credentials = 'ignore'
    mode = 'background'
    [[route]]
    path = '/own/{id}'
    key.claims = []
    credentials = 'partition'
    [[route]]
    path = '/logout'
    cache = false
    invalidates.session = true";

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Jwt,
    Lookup,
}

/// What the origin knows.
#[derive(Default)]
struct Application {
    /// The claims of each token that it has issued and that is not logged out.
    tokens: HashMap<String, Value>,
    /// How many writes each tenant has made.
    versions: HashMap<String, u64>,
}

impl Application {
    /// The claims that a request with this token has at the time `at`.
    fn claims(&self, token: Option<&str>, at: f64) -> Option<&Value> {
        self.tokens.get(token?).filter(|claims| claims["exp"].as_f64().is_some_and(|exp| at < exp))
    }

    fn version(&self, claims: Option<&Value>) -> u64 {
        claims.and_then(|claims| self.versions.get(&claims["tenant"].to_string())).copied().unwrap_or(0)
    }

    /// Whom a page is made for. `None` is a 401.
    fn audience(&self, path: &str, token: Option<&str>, at: f64) -> Option<Value> {
        match self.claims(token, at) {
            None => (token.is_none() && !path.starts_with("/members")).then(|| json!("guest")),
            Some(claims) if path.starts_with("/own") || claims["tenant"].is_null() => {
                Some(claims["sub"].clone())
            }
            Some(claims) => Some(json!([claims["tenant"], claims["role"]])),
        }
    }

    fn answer(&mut self, seen: &Seen) -> Reply {
        let (token, at) = (seen.header("authorization"), now());
        let claims = self.claims(token, at).cloned();
        let body = match (&*seen.method, seen.path(), &claims) {
            ("GET", "/me", claims) => claims.clone(),
            ("GET", path, claims) => self.audience(path, token, at).map(
                |audience| json!({ "path": path, "for": audience, "version": self.version(claims.as_ref()) }),
            ),
            (_, _, None) => None,
            (_, "/logout", Some(_)) => self.tokens.remove(token.unwrap()),
            (_, _, Some(claims)) => {
                let version = self.versions.entry(claims["tenant"].to_string()).or_default();
                *version += 1;
                Some(json!(version))
            }
        };
        body.map_or(Reply::status(401), |body| Reply::json(&body.to_string()).header("vary", "Authorization"))
    }
}

/// One user's browser. Its token is its own, so it knows for certain whether it has logged out.
struct Client<'a> {
    rig: &'a Rig,
    application: &'a Mutex<Application>,
    source: Source,
    dice: fastrand::Rng,
    token: Option<String>,
    /// The tenant's version after this client's last write with its present token.
    written: u64,
    shared_hits: usize,
}

impl Client<'_> {
    fn log_in(&mut self) {
        let user = self.dice.usize(..12);
        let tenant: Value = TENANTS[user % 3].parse().unwrap();
        let role = if user < 3 { "admin" } else { "member" };
        let mut claims = json!({ "sub": user, "tenant": tenant, "role": role, "jti": self.dice.u64(..), "exp": now() + 3600.0 });
        let kind = self.dice.u8(..10);
        match kind {
            0 => claims["tenant"] = Value::Null,
            1 | 2 if self.source == Source::Jwt => claims["exp"] = (now() + self.dice.f64() * 0.2).into(),
            _ => {}
        }
        let token = match (self.source, kind) {
            (Source::Jwt, 3) => {
                Signer::Secret("forger".into()).bearer(&json!({ "alg": "HS256" }), claims.clone())
            }
            (Source::Jwt, _) => bearer(claims.clone()),
            (Source::Lookup, _) => format!("Token {}", claims["jti"]),
        };
        if kind != 3 {
            self.application.lock().tokens.insert(token.clone(), claims);
        }
        (self.token, self.written) = ((kind != 4).then_some(token), 0);
    }

    async fn send(&mut self, method: &str, path: &str) -> Answer {
        let call = self.rig[self.dice.usize(..2)].call(method, path);
        self.token.iter().fold(call, |call, token| call.header("authorization", token)).await
    }

    async fn read(&mut self) {
        let route = self.dice.choice(["rows", "rows", "members", "loose", "own"]).unwrap();
        let (path, began) = (format!("/{route}/{}", self.dice.u8(..2)), now());
        let answer = self.send("GET", &path).await;
        let got = (answer.status != 401).then(|| answer.json());
        // A token may expire while its request is on the way, and then either answer is right.
        let right =
            [began, now()].map(|at| self.application.lock().audience(&path, self.token.as_deref(), at));
        let story = format!(
            "{path} with {:?} got {got:?} ({}), not for {right:?}",
            self.token,
            answer.cache_status()
        );
        assert!(right.contains(&got.as_ref().map(|page| page["for"].clone())), "{story}");
        if let Some(page) = got {
            assert_eq!(page["path"], path);
            assert!(
                route != "rows" || page["version"].as_u64().unwrap() >= self.written,
                "an old version: {story}"
            );
            self.shared_hits += usize::from(page["for"].is_array() && answer.cache_status().contains("hit"));
        }
    }

    async fn run(mut self) -> usize {
        self.log_in();
        for _ in 0..STEPS {
            match self.dice.u8(..40) {
                0..4 => self.log_in(),
                4 if self.source == Source::Lookup => drop(self.send("POST", "/logout").await),
                5 => {
                    let answer = self.send("POST", "/rows/0").await;
                    self.written = answer.text().parse().unwrap_or(self.written);
                }
                _ => self.read().await,
            }
        }
        self.shared_hits
    }
}

async fn run(source: Source, session: &str) {
    let rig = Rig::fleet(2, &format!("{session}\n{ROUTES}")).await;
    let application = Arc::new(Mutex::new(Application::default()));
    let origin = application.clone();
    rig.origin.on_async("*", move |seen| {
        let reply = origin.lock().answer(&seen);
        async move {
            tokio::time::sleep(Duration::from_millis(seen.call as u64 % 8)).await;
            reply
        }
    });

    let client = |seed| Client {
        rig: &rig,
        application: &application,
        source,
        dice: fastrand::Rng::with_seed(seed),
        token: None,
        written: 0,
        shared_hits: 0,
    };
    let shared_hits: usize = join_all((0..CLIENTS).map(|seed| client(seed).run())).await.iter().sum();

    assert!(shared_hits > 20, "only {shared_hits} hits, which tests too little");
}

#[tokio::test]
async fn with_jwts_no_request_gets_an_answer_that_the_origin_would_not_have_given_it() {
    run(Source::Jwt, &jwt_settings()).await;
}

#[tokio::test]
async fn with_lookups_no_request_gets_an_answer_that_the_origin_would_not_have_given_it() {
    run(Source::Lookup, "session.lookup = { path = '/me', refresh = '1h' }").await;
}
