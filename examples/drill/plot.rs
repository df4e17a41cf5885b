//! Draws the origin's load over time, one panel for each scene.

use std::{path::Path, time::Duration};

use plotters::{coord::Shift, prelude::*};
use tower::BoxError;

use super::{rig::Record, table::Row};

const PANEL: (u32, u32) = (300, 220);
const COLUMNS: usize = 3;
const STEP: Duration = Duration::from_millis(100);

// There is no background, and each colour stands out from both a white and a dark page.
const INK: RGBColor = RGBColor(0x76, 0x7f, 0x8b);
const LINES: [RGBColor; 2] = [RGBColor(0xe0, 0x6c, 0x1b), RGBColor(0x2f, 0x81, 0xf7)];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// `rows` has two for each scene: without the shield, then with it.
pub fn draw(rows: &[Row], path: &Path) -> Result<(), BoxError> {
    let scenes: Vec<_> = rows.chunks(LINES.len()).collect();
    let lines = (scenes.len() + 1).div_ceil(COLUMNS);
    let size = (PANEL.0 * COLUMNS as u32, PANEL.1 * lines as u32);
    let page = SVGBackend::new(path, size).into_drawing_area();
    let panels = page.split_evenly((lines, COLUMNS));
    for (panel, scene) in panels.iter().zip(&scenes) {
        draw_scene(panel, scene)?;
    }
    draw_legend(&panels[scenes.len()], rows)?;
    Ok(page.present()?)
}

fn draw_scene(panel: &Area<'_>, scene: &[Row]) -> Result<(), BoxError> {
    let curves: Vec<_> = scene.iter().map(|row| load(&row.record)).collect();
    let (end, peak) = curves
        .iter()
        .flatten()
        .fold((1.0_f64, 1), |(end, peak), &(at, queries)| (end.max(at), peak.max(queries)));
    let mut chart = ChartBuilder::on(panel)
        .caption(scene[0].scene, font(20))
        .margin(10)
        .x_label_area_size(22)
        .y_label_area_size(42)
        .build_cartesian_2d(-0.02 * end..end, 0..peak + peak / 20)?;
    chart
        .configure_mesh()
        .disable_x_mesh()
        .max_light_lines(1)
        .light_line_style(TRANSPARENT)
        .bold_line_style(INK.mix(0.25))
        .axis_style(INK)
        .label_style(font(16))
        .x_labels(6)
        .y_labels(6)
        .x_label_formatter(&|seconds| format!("{} s", (seconds * 10.0).round() / 10.0 + 0.0))
        .draw()?;
    for (curve, colour) in curves.into_iter().zip(LINES) {
        chart.draw_series(LineSeries::new(curve, colour.stroke_width(2)))?;
    }
    Ok(())
}

/// The outline of a histogram: seconds into the run, and the queries in that step.
fn load(record: &Record) -> Vec<(f64, usize)> {
    let step_of = |since: Duration| since.div_duration_f64(STEP) as usize;
    let mut counts = vec![0; step_of(record.ended - record.began) + 1];
    for query in &record.queries {
        counts[step_of(query.at - record.began)] += 1;
    }
    let at = |step: usize| step as f64 * STEP.as_secs_f64();
    let steps = counts.iter().enumerate().flat_map(|(step, &n)| [(at(step), n), (at(step + 1), n)]);
    [(0.0, 0)].into_iter().chain(steps).collect()
}

fn draw_legend(panel: &Area<'_>, rows: &[Row]) -> Result<(), BoxError> {
    panel.draw_text("Queries at the origin", &font(20), (50, 60))?;
    panel.draw_text("in each 100 ms", &font(20), (50, 82))?;
    for ((row, colour), y) in rows.iter().zip(LINES).zip([126, 152]) {
        panel.draw(&PathElement::new([(50, y), (84, y)], colour.stroke_width(3)))?;
        panel.draw_text(row.contender, &font(19), (94, y - 7))?;
    }
    Ok(())
}

fn font(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&INK)
}
