//! Draws the README's chart.

const WIDTH: usize = 720;
const LINE: usize = 30;
const LABELS: f64 = 170.0;
const LONGEST_BAR: f64 = 480.0;

/// An SVG of horizontal bars from zero, with the first highlighted. The background suits dark pages too.
pub(super) fn bars(title: &str, bars: &[(&str, f64)]) -> String {
    let height = (bars.len() + 2) * LINE;
    let longest = bars.iter().map(|(_, value)| *value).fold(0.0, f64::max);
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="14">
<rect width="100%" height="100%" fill="#fff"/>
<text x="12" y="26" font-weight="bold">{title}</text>
"##
    );
    for (index, (name, value)) in bars.iter().enumerate() {
        let top = 45 + index * LINE;
        let length = value / longest * LONGEST_BAR;
        let baseline = top + 15;
        let colour = if index == 0 { "#0b6fa4" } else { "#9aa5ad" };
        svg += &format!(
            r#"<text x="{}" y="{baseline}" text-anchor="end">{name}</text>
<rect x="{LABELS}" y="{top}" width="{length:.1}" height="20" fill="{colour}"/>
<text x="{:.1}" y="{baseline}">{value:.1}</text>
"#,
            LABELS - 8.0,
            LABELS + length + 6.0
        );
    }
    svg + "</svg>\n"
}
