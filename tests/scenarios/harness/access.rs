//! How instances get in to a Redis: always as the manual's ACL user, and perhaps over TLS.

use super::Certificate;

/// It needs escaping in a URL, as real passwords do.
const PASSWORD: &str = "p@ss/word";
const PASSWORD_IN_URL: &str = "p%40ss%2Fword";

pub(crate) enum Access {
    /// Without TLS.
    Open,
    Secured(Certificate),
    /// Over TLS, and the server demands a client certificate, as it does by default.
    Mutual(Certificate),
    /// Over TLS to a host name. The certificate is for that name, and not for the nodes' addresses.
    ByName(Certificate),
}

impl Access {
    pub(crate) fn secured() -> Self {
        Self::Secured(Certificate::new())
    }

    fn certificate(&self) -> Option<&Certificate> {
        match self {
            Self::Open => None,
            Self::Secured(certificate) | Self::Mutual(certificate) | Self::ByName(certificate) => {
                Some(certificate)
            }
        }
    }

    /// The default user serves tests, replicas and Sentinel, and is of no use to an instance.
    pub(super) fn user_args() -> Vec<String> {
        let manual = include_str!("../../../docs/fleet.md");
        let user = manual.split("ACL SETUSER").nth(1).unwrap().split("```").next().unwrap();
        words(&format!(
            "--user {} --user default on nopass ~* &* +@all -@scripting",
            user.replace("PASSWORD", PASSWORD)
        ))
    }

    pub(super) fn tls_args(&self, port: u16) -> Vec<String> {
        let Some(certificate) = self.certificate() else { return vec![] };
        let demands = if let Self::Mutual(_) = self { "yes" } else { "no" };
        let mut args =
            words(&format!("--tls-port {port} --tls-auth-clients {demands} --tls-replication yes"));
        for (flag, path) in
            [("ca-cert", &certificate.ca), ("cert", &certificate.cert), ("key", &certificate.key)]
        {
            args.extend([format!("--tls-{flag}-file"), path.to_str().unwrap().to_owned()]);
        }
        args
    }

    /// The `[redis]` settings for a scheme's ending, such as `-cluster`, and what follows the port.
    pub(super) fn settings(&self, kind: &str, port: u16, rest: &str) -> String {
        let host = if let Self::ByName(_) = self { "localhost" } else { "127.0.0.1" };
        let scheme = if let Self::Open = self { "redis" } else { "rediss" };
        let mut lines =
            vec![format!("redis.url = '{scheme}{kind}://herdless:{PASSWORD_IN_URL}@{host}:{port}{rest}'\n")];
        lines.extend(
            self.certificate().map(|certificate| format!("redis.ca = '{}'\n", certificate.ca.display())),
        );
        if let Self::Mutual(Certificate { cert, key, .. }) = self {
            lines.push(format!("redis.tls = {{ cert = '{}', key = '{}' }}\n", cert.display(), key.display()));
        }
        lines.concat()
    }
}

pub(super) fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_owned).collect()
}
