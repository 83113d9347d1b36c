//! The keywords for strings, as a terminal of Lark for text that has no quotes or escapes.

use llguidance::regex_to_lark;

use super::choices::{Enforced, Keywords, count};

pub(super) const KEYWORDS: [&str; 4] = ["minLength", "maxLength", "pattern", "format"];

const DATE: &str = "[0-9]{4}-((0[1-9]|1[0-2])-(0[1-9]|[12][0-9])|(0[13-9]|1[0-2])-30|(0[13578]|1[02])-31)";
const TIME: &str = r"([01][0-9]|2[0-3])(:[0-5][0-9]){2}(\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])";
const HOST: &str = r"[a-zA-Z0-9]+(-+[a-zA-Z0-9]+)*(\.[a-zA-Z0-9]+(-+[a-zA-Z0-9]+)*)*";
const OCTET: &str = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])";
const IN_PATH: &str = "([a-zA-Z0-9._~!$&'()*+,;=:@/?-]|%[0-9a-fA-F]{2})";

/// The texts that fit `keywords`.
pub(super) fn terminal(keywords: &Keywords) -> Enforced<String> {
    let (least, most) = (count(keywords, "minLength"), count(keywords, "maxLength"));
    let mut all = vec![match (least.unwrap_or(0), most) {
        (0, None) => "ANY".to_owned(),
        (least, most) => format!("/(?s:.{{{least},{}}})/", most.map_or(String::new(), |most| most.to_string())),
    }];
    if let Some(pattern) = keywords.get("pattern").and_then(|pattern| pattern.as_str()).filter(|text| !text.is_empty())
    {
        // A pattern may match anywhere, unless it has an anchor.
        let pad = |has_anchor| if has_anchor { "" } else { "ANY" };
        let (before, after) = (pad(pattern.replace("[^", "").contains('^')), pad(pattern.contains('$')));
        all.push(format!("({before} /{}/ {after})", regex_to_lark(pattern, "dw")));
    }
    if let Some(name) = keywords.get("format").and_then(|name| name.as_str()) {
        let regex = format(name).ok_or_else(|| format!("the format {name:?} is not supported"))?;
        all.push(format!("/{}/", regex_to_lark(&regex, "")));
    }
    Ok(all.join(" & "))
}

/// The usual ways to write a value of a format.
fn format(name: &str) -> Option<String> {
    Some(match name {
        "date" => DATE.into(),
        "time" => TIME.into(),
        "date-time" => format!("{DATE}T{TIME}"),
        "duration" => "P[0-9]+[YMWD]|P([0-9]+D)?T([0-9]+H([0-9]+M([0-9]+S)?)?|[0-9]+M([0-9]+S)?|[0-9]+S)".into(),
        "email" => format!(r"[a-zA-Z0-9_%+-]+(\.[a-zA-Z0-9_%+-]+)*@{HOST}"),
        "hostname" => HOST.into(),
        "ipv4" => format!(r"{OCTET}(\.{OCTET}){{3}}"),
        "uri" => format!("[a-z][a-z0-9+.-]*://{HOST}(:[0-9]+)?([/?]{IN_PATH}*)?(#{IN_PATH}*)?"),
        "uuid" => "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}".into(),
        _ => return None,
    })
}
