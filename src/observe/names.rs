//! Makes a C++ function's name short enough to read.

/// A name up to this long keeps its templates' arguments.
const COMFORTABLE: usize = 60;
const LONGEST: usize = 120;
const ANONYMOUS: &str = "(anonymous namespace)::";

/// Drops the return type and the parameters, and from a long name whatever stands in brackets.
pub fn shorten(name: &str) -> String {
    let name = name.split(" [clone ").next().unwrap_or(name).replace(ANONYMOUS, "").replace(" < ", "<");
    let name = without_parameters(name.trim_end_matches(" const")).replace(") const::", ")::");
    let name = &name[after_return_type(&name)..];
    let name = if name.len() > COMFORTABLE { emptied(name) } else { name.to_owned() };
    name.char_indices().nth(LONGEST).map(|(end, _)| format!("{}...", &name[..end])).unwrap_or(name)
}

/// Each character, its offset, and how many brackets it is inside. A bracket is not inside itself.
fn nesting(name: &str) -> impl Iterator<Item = (usize, char, usize)> {
    let mut depth = 0_usize;
    name.char_indices().map(move |(at, character)| {
        let is_operator = name[..at].trim_end_matches(['<', '>', '=', '-']).ends_with("operator");
        let outside = depth;
        match character {
            '<' | '>' if is_operator => {}
            '<' | '(' => depth += 1,
            '>' | ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        (at, character, depth.min(outside))
    })
}

fn without_parameters(name: &str) -> &str {
    let opening = nesting(name).filter(|&(_, character, depth)| character == '(' && depth == 0).last();
    opening.filter(|_| name.ends_with(')') && !name.ends_with("operator()")).map_or(name, |(at, ..)| &name[..at])
}

fn after_return_type(name: &str) -> usize {
    let end = name.find("::operator").or(name.starts_with("operator").then_some(0));
    let end = end.or_else(|| Some(name.find(" operator")? + 1)).unwrap_or(name.len());
    let spaces = nesting(&name[..end]).filter(|&(_, character, depth)| character == ' ' && depth == 0);
    spaces.last().map_or(0, |(at, ..)| at + 1)
}

fn emptied(name: &str) -> String {
    let mut short = String::new();
    for (_, character, depth) in nesting(name) {
        match depth {
            0 => short.push(character),
            _ if short.ends_with("...") => {}
            _ => short.push_str("..."),
        }
    }
    short
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_what_says_little() {
        let vector = "thrust::detail::vector_base<float, thrust::device_allocator<float> >";
        let cases = [
            ("net::step<float, 2>(void (*)(int)) const [clone .cold]", "net::step<float, 2>"),
            ("Pool::operator[](int)", "Pool::operator[]"),
            ("operator()", "operator()"),
            ("operator new(unsigned long)", "operator new"),
            ("Log::operator<<(int)", "Log::operator<<"),
            ("unsigned int (anonymous namespace)::grow<char>(int)", "grow<char>"),
            ("run(int)::{lambda()#1}::operator()() const", "run(int)::{lambda()#1}::operator()"),
            (&format!("void {vector}::fill<int>(int)"), "thrust::detail::vector_base<...>::fill<...>"),
        ];
        for (name, short) in cases {
            assert_eq!(shorten(name), short);
        }
        assert_eq!(shorten(&"é".repeat(500)).chars().count(), LONGEST + 3);
    }
}
