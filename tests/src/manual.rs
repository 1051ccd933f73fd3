//! The code blocks of `docs/deployment.md`. Tests run those very lines, so they cannot drift.

const DEPLOYMENT: &str = include_str!("../../docs/deployment.md");

/// The password that the manual gives every role and user.
pub const PASSWORD: &str = "change-me";

/// The first code block under this heading.
pub fn block(heading: &str) -> &'static str {
    let found = || {
        let section = DEPLOYMENT.split_once(&format!("# {heading}\n"))?.1;
        Some(section.split("```").nth(1)?.split_once('\n')?.1)
    };
    found().unwrap_or_else(|| panic!("the manual has no code under {heading:?}"))
}

/// The statements that make the Postgres roles, for a schema of this name.
pub fn grants(schema: &str) -> String {
    block("Postgres grants")
        .replace("SCHEMA forebay ", &format!("SCHEMA {schema} "))
        .replace("forebay.", &format!("{schema}."))
}

/// The commands that make the Redis users, for this key prefix.
pub fn acls(prefix: &str) -> Vec<Vec<String>> {
    let text = block("Redis ACLs").replace("~forebay:", &format!("~{prefix}:"));
    let commands = text.lines().filter(|line| !line.is_empty());
    commands.map(|line| line.split_whitespace().map(Into::into).collect()).collect()
}
