//! One flag for each of the library's options.

use std::env;
use std::path::{self, Path};

use clap::{Arg, ArgMatches, Command, Error, FromArgMatches};
use cudapool::options::{self, OPTIONS, Setting};

/// The options that were given, as environment variables and their values.
pub struct Flags(pub Vec<(String, String)>);

fn flag(option: &'static Setting) -> Arg {
    let flag = Arg::new(option.name)
        .long(option.name.to_lowercase().replace('_', "-"))
        .help_heading("Pool options (--cache-limit sets CUDAPOOL_CACHE_LIMIT, and so on)")
        .value_parser(|value: &str| checked(option.name, value));
    // Defaults are only shown: setting one would override the caller's environment.
    match (option.value_name, option.default) {
        ("", _) => {
            flag.help(option.help).value_name("1|0").num_args(0..=1).require_equals(true).default_missing_value("1")
        }
        (value_name, "") => flag.help(option.help).value_name(value_name),
        (value_name, default) => flag.help(format!("{} [default: {default}]", option.help)).value_name(value_name),
    }
}

/// An option's value, as another process should be given it.
pub fn checked(name: &str, value: &str) -> cudapool::Result<String> {
    options::check(name, value).and_then(|()| options::find(name)).map(|option| match option.name {
        "TRACE" => anchored(value),
        "CONTROL_DIR" if options::names_a_file(value) => {
            path::absolute(value).map_or(value.into(), |path| path.display().to_string())
        }
        _ => value.into(),
    })
}

/// The program may change its folder before it opens the trace, which must still land where the user named it.
fn anchored(pattern: &str) -> String {
    let is_relative = options::names_a_file(pattern) && !pattern.starts_with('/');
    match env::current_dir().ok().as_deref().and_then(Path::to_str) {
        Some(folder) if is_relative => format!("{}/{pattern}", folder.trim_end_matches('/').replace('%', "%%")),
        _ => pattern.to_owned(),
    }
}

impl clap::Args for Flags {
    fn augment_args(command: Command) -> Command {
        command.args(OPTIONS.iter().copied().map(flag)).args_override_self(true)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let given = |name| Some((format!("CUDAPOOL_{name}"), matches.get_one::<String>(name)?.clone()));
        Ok(Self(OPTIONS.iter().filter_map(|option| given(option.name)).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}
