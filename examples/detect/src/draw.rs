//! Frames and their captions.

use font8x8::{BASIC_FONTS, UnicodeFonts};
use image::{Rgb, RgbImage};

use crate::Object;

const COLOURS: [[u8; 3]; 6] = [
    [255, 200, 0],
    [0, 220, 255],
    [120, 255, 80],
    [255, 120, 200],
    [255, 140, 60],
    [190, 170, 255],
];

/// Draws lines and letters that are as thick as suits the picture.
pub fn mark(picture: &mut RgbImage, object: &Object) {
    let pen = (picture.width().max(picture.height()) / 400).max(1);
    let colour = Rgb(COLOURS[object.class % COLOURS.len()]);
    let [left, top, right, bottom] = object.corners;
    for x in [left, right.saturating_sub(pen)] {
        fill(picture, [x, top], [pen, bottom - top], colour);
    }
    for y in [top, bottom.saturating_sub(pen)] {
        fill(picture, [left, y], [right - left, pen], colour);
    }

    let caption = format!("{} {:.0}%", object.name, 100.0 * object.score);
    let [width, height] = [8 * caption.chars().count() as u32 + 2, 10].map(|dots| dots * pen);
    let (left, top) = (left.min(picture.width().saturating_sub(width)), top.saturating_sub(height));
    fill(picture, [left, top], [width, height], colour);
    for (letter, start) in caption.chars().zip((1..).step_by(8)) {
        for (dots, row) in BASIC_FONTS.get(letter).unwrap_or_default().into_iter().zip(1..) {
            for column in (0..8).filter(|column| dots >> column & 1 == 1) {
                fill(
                    picture,
                    [left + (start + column) * pen, top + row * pen],
                    [pen; 2],
                    Rgb([0; 3]),
                );
            }
        }
    }
}

fn fill(picture: &mut RgbImage, [left, top]: [u32; 2], [width, height]: [u32; 2], colour: Rgb<u8>) {
    for y in top..picture.height().min(top + height) {
        (left..picture.width().min(left + width)).for_each(|x| picture[(x, y)] = colour);
    }
}

#[test]
fn a_frame_lies_on_its_box_and_a_caption_is_cut_to_the_picture() {
    let object = |corners| Object { name: "cat".into(), class: 0, score: 0.9, corners };
    let mut picture = RgbImage::new(100, 100);
    mark(&mut picture, &object([20, 30, 90, 80]));
    let is_drawn = |at: (u32, u32)| picture[at] == Rgb(COLOURS[0]);
    assert!([(20, 50), (89, 50), (50, 30), (50, 79), (20, 20)].into_iter().all(is_drawn));
    assert!(![(19, 50), (21, 50), (90, 50), (50, 80), (20, 19)].into_iter().any(is_drawn));

    let mut dot = RgbImage::new(1, 1);
    mark(&mut dot, &object([0, 0, 1, 1]));
    assert_eq!(dot[(0, 0)], Rgb(COLOURS[0]));
}
