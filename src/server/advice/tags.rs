//! Turns learned rules into tags: a template on the route that is read, and one on the route that purges it.

use std::collections::HashSet;

use super::effects::Writer;
use super::grouping::Group;
use super::nouns::{is_action, literals, singular};
use super::purges::{Rule, Sources, Writes};
use super::report::{PurgeAdvice, WriteAdvice};

/// The rules of a route that is advised to cache.
pub(super) struct Purged {
    /// An index into the groups.
    pub(super) group: usize,
    pub(super) sources: Sources,
    pub(super) rules: Vec<Rule>,
}

/// Returns what each writer purges, and the tags of each of `purged`.
pub(super) fn assign(
    groups: &[Group],
    purged: &[Purged],
    writes: &Writes,
    writers: &[Writer],
) -> (Vec<WriteAdvice>, Vec<Vec<String>>) {
    let advise_writer = |(index, writer): (usize, &Writer)| {
        let own = || purged.iter().map(|route| route.rules.iter().filter(move |rule| rule.writer == index));
        let group = &groups[writer.group];
        WriteAdvice {
            method: writer.method.into(),
            path: group.path.clone(),
            host: group.host.clone(),
            requests: writer.requests,
            purges_everything: own().all(|mut rules| rules.any(|rule| rule.terms.is_empty()))
                && own().flatten().any(|rule| rule.changes == 0),
            ..WriteAdvice::default()
        }
    };
    let mut advice: Vec<_> = writers.iter().enumerate().map(advise_writer).collect();
    let (mut names, mut all_tags) = (HashSet::new(), Vec::new());
    for Purged { group: index, sources, rules } in purged {
        let group = &groups[*index];
        let base = unique(&mut names, names_for(&group.path));
        // Each list of the read's sources that some rule uses, with the name of its tags.
        let (mut templates, mut tags) = (Vec::<(Vec<u8>, String)>::new(), Vec::new());
        for rule in rules.iter().filter(|rule| rule.writer < writers.len()) {
            let (written, read): (Vec<_>, Vec<_>) = rule.terms.iter().copied().unzip();
            // A GraphQL route with `entities` purges itself, and more exactly than a rule can.
            if group.route.rules.tracks_entities() && writers[rule.writer].group == *index {
                continue;
            }
            let write = &mut advice[rule.writer];
            let tag = (!write.purges_everything).then(|| {
                let at = templates.iter().position(|(known, _)| *known == read).unwrap_or_else(|| {
                    let by = qualifier(group, sources, &read);
                    let twin = templates.iter().find(|(known, _)| qualifier(group, sources, known) == by);
                    let name = match twin {
                        Some((_, name)) => name.clone(),
                        None if by.is_empty() => base.clone(),
                        None => unique(&mut names, qualified_names(&base, sources, by)),
                    };
                    tags.push(template(&name, sources, &read));
                    templates.push((read, name));
                    templates.len() - 1
                });
                template(&templates[at].1, &writes.routes[rule.writer].sources, &written)
            });
            write.purges.push(PurgeAdvice { route: group.name(), tag, changes: rule.changes });
        }
        tags.sort_by_key(String::len);
        all_tags.push(tags);
    }
    for write in &mut advice {
        write.purges.sort_by_key(|purge| purge.changes == 0);
    }
    (advice, all_tags)
}

/// `issue:{owner}/{repo}/{index}`, or with no sources just `issue`.
fn template(name: &str, sources: &Sources, used: &[u8]) -> String {
    let holes: Vec<_> = used.iter().map(|&source| format!("{{{}}}", sources.placeholder(source))).collect();
    if holes.is_empty() { name.into() } else { format!("{name}:{}", holes.join("/")) }
}

/// What a tag selects by, other than the leading parameters of the path.
fn qualifier<'a>(group: &Group, sources: &Sources, used: &'a [u8]) -> &'a [u8] {
    let leading =
        used.iter().zip(group.pattern.names()).take_while(|(at, name)| sources.placeholder(**at) == *name);
    &used[leading.count()..]
}

/// `issues-by-owner`, and then `issues-by-owner-login`.
fn qualified_names(base: &str, sources: &Sources, by: &[u8]) -> Vec<String> {
    let name = |length: usize| {
        let nouns: Vec<_> = by.iter().map(|&source| plain(&sources.nouns(source)[length])).collect();
        format!("{base}-by-{}", nouns.join("-"))
    };
    vec![name(0), name(1)]
}

/// Names for the tags of a route, the shortest first: `comments`, and then `issues-comments`.
pub(super) fn names_for(pattern: &str) -> Vec<String> {
    let mut words: Vec<_> = literals(pattern).map(plain).collect();
    if let Some(last) = words.last_mut().filter(|_| pattern.trim_end_matches('/').ends_with('}')) {
        *last = singular(last);
    }
    let subject = words.iter().rposition(|word| !is_action(word)).unwrap_or(0);
    let names = (0..=subject).rev().map(|first| words[first..].join("-"));
    names.map(|name| if name.is_empty() { "page".into() } else { name }).collect()
}

/// The first of `names` that is not `taken`, or else the last with a number.
fn unique(taken: &mut HashSet<String>, names: Vec<String>) -> String {
    let last = names.last().cloned().unwrap_or_default();
    let numbered = (2..=taken.len() + 2).map(|number| format!("{last}-{number}"));
    names.into_iter().chain(numbered).find(|name| taken.insert(name.clone())).unwrap_or_default()
}

/// Text that cannot be taken for a placeholder, a variable or a wildcard.
fn plain(text: &str) -> String {
    text.to_lowercase().replace(|letter: char| !letter.is_alphanumeric() && letter != '_', "-")
}
