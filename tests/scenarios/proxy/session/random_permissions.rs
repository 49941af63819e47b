//! A seeded mix of reads and changes of role on two instances, in which every response is checked
//! against the roles that its user has had at the origin.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::harness::{Reply, Rig, Seen};

const USERS: u64 = 12;
const STEPS: usize = 150;
const REFRESH: Duration = Duration::from_millis(300);
const ROLES: [Option<&str>; 4] = [None, Some("reader"), Some("reader"), Some("owner")];

/// Entries are refreshed all the time, so that many fetches race a change.
const ROUTES: &str = "
    session.lookup = { path = '/repos/a', refresh = '300ms' }
    defaults.refresh = '40ms'
    [[route]]
    path = '/repos/{repo}/issues/{id}'
    authorize = { path = '/repos/{repo}', key = ['/role'], tags = ['members:{repo}'], refresh = '300ms' }
    [[route]]
    path = '/repos/a/wiki/{id}'
    mode = 'background'
    key.claims = ['role']
    [[route]]
    path = '/repos/{repo}/members'
    invalidates = { tags = ['members:{repo}'], session = true }";

type Role = Option<&'static str>;

/// What the origin knows: each role that a user has had in a repository, and since when.
#[derive(Default)]
struct Memberships(HashMap<(String, String), Vec<(Instant, Role)>>);

impl Memberships {
    fn set(&mut self, user: &str, repo: &str, role: Role) {
        self.0.entry((user.into(), repo.into())).or_default().push((Instant::now(), role));
    }

    /// The roles that the user has had at any time from `since` on, the present one first.
    fn roles(&self, user: &str, repo: &str, since: Instant) -> Vec<Role> {
        let history = self.0.get(&(user.into(), repo.into())).map_or(&[][..], Vec::as_slice);
        let first = history.iter().rposition(|&(at, _)| at <= since).unwrap_or(0);
        history[first..].iter().rev().map(|&(_, role)| role).collect()
    }

    fn answer(&self, seen: &Seen) -> Reply {
        let (user, repo) =
            (seen.header("authorization").unwrap_or(""), seen.path().split('/').nth(2).unwrap());
        match self.roles(user, repo, Instant::now()).first().copied().flatten() {
            _ if seen.method == "PUT" => Reply::status(204),
            Some(role) => Reply::json(&json!({ "role": role, "path": seen.path() }).to_string()),
            None => Reply::status(403),
        }
    }
}

/// Returns how many hits the user got. Only this user changes its own roles, while its fetches may
/// still be running in the background.
async fn browse(rig: &Rig, origin: &Mutex<Memberships>, seed: u64) -> usize {
    let (mut dice, user, mut hits) = (fastrand::Rng::with_seed(seed), format!("user{seed}"), 0);
    // For each repository, when the user's role last changed, and when that was last followed by a purge.
    let (mut changed, mut purged) = ([Instant::now(); 2], [Instant::now(); 2]);
    for repo in ["a", "b"] {
        origin.lock().set(&user, repo, dice.choice(ROLES).unwrap());
    }
    for _ in 0..STEPS {
        let (instance, index) = (&rig[dice.usize(..2)], dice.usize(..2));
        let repo = ["a", "b"][index];
        // A change that is undone within one fetch, with no purge, cannot be noticed by any check.
        if dice.u8(..15) == 0 && (changed[index] <= purged[index] || changed[index].elapsed() > REFRESH * 2) {
            origin.lock().set(&user, repo, dice.choice(ROLES).unwrap());
            changed[index] = Instant::now();
            if dice.bool() {
                purged[index] = Instant::now();
                instance.call("PUT", &format!("/repos/{repo}/members")).header("authorization", &user).await;
            }
            continue;
        }
        let kind = if repo == "a" && dice.bool() { "wiki" } else { "issues" };
        let (path, began) = (format!("/repos/{repo}/{kind}/{}", dice.u8(..3)), Instant::now());
        let answer = instance.get_as(&user, &path).await;

        let page = if answer.status == 200 { answer.json() } else { Value::Null };
        let since = began.checked_sub(REFRESH).unwrap().max(purged[index]);
        let right = origin.lock().roles(&user, repo, since);
        let story =
            format!("{user} got {page} ({}) at {path}, and has been {right:?}", answer.cache_status());
        assert!(right.contains(&page["role"].as_str()), "{story}");
        assert!(answer.status == 403 || page["path"] == path, "{story}");
        hits += usize::from(answer.cache_status().contains("hit"));
    }
    hits
}

#[tokio::test]
async fn no_request_gets_a_response_for_a_role_that_it_has_not_had_since_refresh_or_the_last_purge() {
    let (rig, origin) = (Rig::fleet(2, ROUTES).await, Arc::new(Mutex::new(Memberships::default())));
    let memberships = origin.clone();
    rig.origin.on_async("*", move |seen| {
        let memberships = memberships.clone();
        async move {
            tokio::time::sleep(Duration::from_millis(seen.call as u64 % 5)).await;
            let reply = memberships.lock().answer(&seen);
            tokio::time::sleep(Duration::from_millis(seen.call as u64 % 3)).await;
            reply
        }
    });

    let hits: usize = join_all((0..USERS).map(|seed| browse(&rig, &origin, seed))).await.iter().sum();

    assert!(hits > 100, "only {hits} hits, which tests too little");
}
