//! The pictures in `docs/images`.

use crate::measure::time;

const GREY: &str = "#8c959f";
const BLUE: &str = "#0b62d6";

pub struct Panel {
    pub title: &'static str,
    pub series: [Vec<f64>; 2],
}

/// The bars in `ours` stand out.
pub fn bars(file: &str, title: &str, bars: &[(&str, f64)], ours: std::ops::Range<usize>) {
    let longest = bars.iter().map(|bar| bar.1).fold(0.0, f64::max);
    let mut body = text(16.0, 24.0, "start", title);
    for (index, (name, seconds)) in bars.iter().enumerate() {
        let (y, width) = (40.0 + 26.0 * index as f64, 440.0 * seconds / longest);
        let colour = if ours.contains(&index) { BLUE } else { GREY };
        body += &format!("<rect x='190' y='{y}' width='{width:.1}' height='18' fill='{colour}'/>\n");
        body += &(text(180.0, y + 14.0, "end", name) + &text(198.0 + width, y + 14.0, "start", &time(*seconds)));
    }
    save(file, 52.0 + 26.0 * bars.len() as f64, &body);
}

/// Panels over the same windows, with one of those marked.
pub fn lines(file: &str, names: [&str; 2], (marked, note): (usize, &str), panels: &[Panel]) {
    let (windows, bottom) = (panels[0].series[0].len(), 30.0 + 130.0 * panels.len() as f64);
    let x = |window: usize| 56.0 + 640.0 * window as f64 / windows as f64;
    let mut body = format!("<path d='M{:.0} 28V{bottom}' stroke='{GREY}' stroke-dasharray='3'/>\n", x(marked))
        + &text(x(marked) + 6.0, 22.0, "start", note);
    for (index, (name, colour)) in names.into_iter().zip([GREY, BLUE]).enumerate() {
        let y = 18.0 + 18.0 * index as f64;
        body += &(format!("<path d='M550 {}h20' stroke='{colour}' stroke-width='3'/>\n", y - 4.0)
            + &text(576.0, y, "start", name));
    }
    for (index, Panel { title, series }) in panels.iter().enumerate() {
        let (base, top) = (160.0 + 130.0 * index as f64, series.iter().flatten().copied().fold(1.0, f64::max).ceil());
        body += &(text(56.0, base - 104.0, "start", title)
            + &text(50.0, base - 90.0, "end", &top.to_string())
            + &text(50.0, base, "end", "0"));
        body += &format!("<path d='M56 {}V{base}H696' fill='none' stroke='#d0d7de'/>\n", base - 95.0);
        for (values, colour) in series.iter().zip([GREY, BLUE]) {
            let points: Vec<_> = values
                .iter()
                .enumerate()
                .map(|(window, value)| format!("{:.0},{:.1}", x(window + 1), base - 95.0 * value / top))
                .collect();
            body +=
                &format!("<polyline points='{}' fill='none' stroke='{colour}' stroke-width='2'/>\n", points.join(" "));
        }
    }
    body.extend(
        (0..=windows).step_by(10).map(|window| text(x(window), bottom + 18.0, "middle", &format!("{window} s"))),
    );
    save(file, bottom + 30.0, &body);
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!("<text x='{x:.0}' y='{y:.0}' text-anchor='{anchor}'>{words}</text>\n")
}

fn save(file: &str, height: f64, body: &str) {
    let head = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='720' height='{height}' font-family='sans-serif' font-size='13' fill='#1b1f24'>"
    );
    let svg = format!("{head}\n<rect width='720' height='{height}' fill='white'/>\n{body}</svg>\n");
    std::fs::write(harness::repository().join("docs/images").join(file), svg).unwrap();
}
