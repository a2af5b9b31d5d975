//! Decodes images into rows of pixel values, from a zip with one directory per class or from a single image to score.

use std::io::Cursor;

use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageReader};
use rayon::prelude::*;

use super::archive::ArchiveEntry;
use super::source::{FileSource, ZipArchiveReader};
use super::{ParsedTable, create_unknown_format_error};
use crate::error::{DataError, Result, Warning, format_excerpt};
use crate::infer::{NativeColumn, ParseContext, TableBuilder};
use crate::options::TableLimits;
use crate::storage::table::{ImageSpec, PredefinedSplit};

const TARGET_COLUMN: &str = "target";
const PATH_COLUMN: &str = "file";
const DEFAULT_SIZE: u32 = 32;
const BATCH_BYTES: usize = 16 << 20;

pub(super) fn has_image_signature(file_prefix: &[u8]) -> bool {
    file_prefix.starts_with(b"\x89PNG")
        || file_prefix.starts_with(b"\xff\xd8\xff")
        || (file_prefix.starts_with(b"RIFF") && file_prefix.get(8..12) == Some(b"WEBP"))
}

pub(super) fn is_image(entry: &ArchiveEntry) -> bool {
    entry.has_extension(&[".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp"])
}

/// Decodes the image in `bytes`, resizes it to `size` x `size`, and returns its RGB pixels in row-major order.
fn decode_image(bytes: &[u8], size: u32, name: &str, limits: &TableLimits) -> Result<Vec<u8>> {
    let to_decode_error = |error: image::ImageError| {
        DataError::new_unreadable(
            "damaged_picture",
            format!("The image {} cannot be read: {error}", format_excerpt(name)),
        )
    };
    let mut decoder =
        ImageReader::new(Cursor::new(bytes)).with_guessed_format()?.into_decoder().map_err(to_decode_error)?;
    let (width, height) = decoder.dimensions();
    if u64::from(width) * u64::from(height) > limits.max_image_pixels {
        return Err(DataError::new_over_limit(
            &format!("the pixels of an image, such as {},", format_excerpt(name)),
            limits.max_image_pixels,
            "max-picture-pixels",
        ));
    }
    let orientation = decoder.orientation().map_err(to_decode_error)?;
    let decoded = DynamicImage::from_decoder(decoder).map_err(to_decode_error)?;
    let opaque = if decoded.color().has_alpha() {
        // Composite transparent pixels over a white background.
        let pixels = decoded.into_rgba8();
        let composite_on_white = |[red, green, blue, alpha]: [u8; 4]| {
            [red, green, blue].map(|value| 255 - (u32::from(255 - value) * u32::from(alpha) / 255) as u8)
        };
        image::RgbImage::from_fn(width, height, |x, y| composite_on_white(pixels.get_pixel(x, y).0).into())
    } else {
        decoded.into_rgb8()
    };
    let mut resized = DynamicImage::from(image::imageops::resize(&opaque, size, size, FilterType::Triangle));
    resized.apply_orientation(orientation);
    Ok(resized.into_bytes())
}

fn get_image_size(context: &ParseContext) -> Result<u32> {
    let size = context.options.size.unwrap_or(DEFAULT_SIZE);
    if size == 0 {
        return Err(DataError::new_invalid_value("size", "`size` must be at least 1."));
    }
    context.check_shape(1, (size as usize).saturating_pow(2)).map(|()| size)
}

/// Builds a table with one row per image. `labels` is empty, or has one entry per image: the class name, or the path
/// when scoring. An image that could not be decoded has an empty entry in `pixels`.
fn build_pixel_table<'a>(
    pixels: &[Vec<u8>],
    labels: &[&str],
    size: u32,
    context: &'a ParseContext,
) -> Result<ParsedTable<'a>> {
    let has_color = || {
        pixels
            .iter()
            .flat_map(|pixels| pixels.as_chunks().0)
            .any(|[red, green, blue]| red.abs_diff(*green).max(green.abs_diff(*blue)) > 2)
    };
    let image_spec = ImageSpec { size, colour: context.options.colour.unwrap_or_else(has_color) };
    let width = (size as usize).pow(2) * if image_spec.colour { 3 } else { 1 };
    let is_scored = !context.options.expected.is_empty();
    let targets: Vec<String> =
        labels.first().map(|_| if is_scored { PATH_COLUMN } else { TARGET_COLUMN }.into()).into_iter().collect();
    let mut columns = TableBuilder::new(context);
    columns.pixel_column_count = width;
    (1..=width)
        .map(|number| format!("pixel{number}"))
        .chain(targets.iter().cloned())
        .try_for_each(|name| columns.add_column(name))?;
    for (batch, pixels) in pixels.chunks(256).enumerate() {
        let value = |pixels: &Vec<u8>, column: usize| match image_spec.colour {
            _ if pixels.is_empty() => f64::NAN,
            true => pixels[column].into(),
            false => pixels[3 * column..]
                .iter()
                .zip([0.299, 0.587, 0.114])
                .map(|(&value, weight)| f64::from(value) * weight)
                .sum::<f64>()
                .round(),
        };
        let mut native_columns: Vec<_> = (0..width)
            .into_par_iter()
            .map(|column| NativeColumn::Numbers(pixels.iter().map(|pixels| value(pixels, column)).collect()))
            .collect();
        native_columns.extend(labels.chunks(256).nth(batch).map(|labels| NativeColumn::Text(labels.iter().collect())));
        let unreadable_rows: Vec<usize> = (0..pixels.len()).filter(|&row| pixels[row].is_empty()).collect();
        columns.append_native_columns(pixels.len(), native_columns, &unreadable_rows)?;
    }
    let mut parsed = ParsedTable { targets, ..ParsedTable::from_columns(columns, "pictures") };
    parsed.read_as.picture = Some(image_spec);
    Ok(parsed)
}

pub(super) fn read_single_image<'a>(source: &FileSource, context: &'a ParseContext) -> Result<ParsedTable<'a>> {
    if context.options.size.is_none() || context.options.expected.is_empty() {
        let detail = "A single image can only be sent to a model that was trained on images. To make a dataset, zip one directory of images for each class.";
        return Err(DataError::new_unreadable(
            "unsupported_format",
            format!("{detail} {}", create_unknown_format_error()),
        ));
    }
    let mut bytes = Vec::new();
    source.copy_bytes_to(&mut bytes)?;
    build_pixel_table(
        &[decode_image(&bytes, get_image_size(context)?, "in the body", context.limits)?],
        &[],
        get_image_size(context)?,
        context,
    )
}

/// Decodes `images` in parallel, in batches of about `BATCH_BYTES` encoded bytes to bound memory usage.
fn decode_images(
    mut archive: ZipArchiveReader,
    images: &[ArchiveEntry],
    size: u32,
    context: &ParseContext,
) -> Result<Vec<Result<Vec<u8>>>> {
    let (mut decoded, mut files, mut batch_bytes) = (Vec::new(), Vec::new(), 0);
    for (index, entry) in images.iter().enumerate() {
        let bytes = entry.read_bytes(&mut archive, context)?;
        batch_bytes += bytes.len();
        files.push((&entry.path, bytes));
        if batch_bytes > BATCH_BYTES || index + 1 == images.len() {
            decoded
                .par_extend(files.par_drain(..).map(|(path, bytes)| decode_image(&bytes, size, path, context.limits)));
            batch_bytes = 0;
        }
    }
    Ok(decoded)
}

/// Returns the class name of `entry`, which is the name of its parent directory.
fn get_class_name(entry: &ArchiveEntry) -> Result<&str> {
    entry.path.rsplit('/').nth(1).ok_or_else(|| {
        let detail = format!(
            "The image {} is not in a directory. Put each image in a directory named after its class.",
            format_excerpt(&entry.path)
        );
        DataError::new_invalid("picture_without_class", detail)
    })
}

/// Returns the row indices under directories such as `val/` and `test/`, or an empty split if no training rows remain.
fn find_predefined_split(images: &[&ArchiveEntry]) -> PredefinedSplit {
    let find_rows = |words: &[&str]| -> Vec<u32> {
        let has_word =
            |directory: &str| directory.to_lowercase().split(['_', '-', ' ']).any(|word| words.contains(&word));
        let rows = (0..).zip(images).filter(|(_, entry)| entry.path.rsplit('/').nth(2).is_some_and(has_word));
        rows.map(|(row, _)| row).collect()
    };
    let (mut validation, test) = (find_rows(&["val", "valid", "validation", "dev"]), find_rows(&["test", "testing"]));
    validation.retain(|row| test.binary_search(row).is_err());
    if validation.len() + test.len() < images.len() {
        PredefinedSplit { validation, test }
    } else {
        PredefinedSplit::default()
    }
}

pub(super) fn read_image_archive<'a>(
    archive: ZipArchiveReader,
    entries: Vec<ArchiveEntry>,
    context: &'a ParseContext,
) -> Result<ParsedTable<'a>> {
    let (mut images, others): (Vec<ArchiveEntry>, Vec<ArchiveEntry>) = entries.into_iter().partition(is_image);
    images.sort_by(|left, right| left.path.cmp(&right.path));
    let (size, is_scoring) = (get_image_size(context)?, context.options.is_scoring());
    context.check_shape(images.len(), (size as usize).pow(2))?;
    let labels: Vec<&str> = match is_scoring {
        true => images.iter().map(|entry| entry.path.as_str()).collect(),
        false => images.iter().map(get_class_name).collect::<Result<_>>()?,
    };

    let (mut retained_entries, mut retained_labels, mut pixels, mut errors) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for ((entry, label), decoded) in images.iter().zip(labels).zip(decode_images(archive, &images, size, context)?) {
        let values = match decoded {
            Ok(values) => values,
            Err(error) if error.code != "damaged_picture" => return Err(error),
            Err(error) => {
                errors.push(error);
                Vec::new()
            }
        };
        if is_scoring || !values.is_empty() {
            retained_entries.push(entry);
            retained_labels.push(label);
            pixels.push(values);
        }
    }
    if errors.len() * 2 > images.len() {
        return Err(errors.swap_remove(0));
    }
    let mut parsed = build_pixel_table(&pixels, &retained_labels, size, context)?;
    parsed.predefined_split = find_predefined_split(&retained_entries);
    if let Some(error) = errors.first() {
        let detail = format!("{} image(s) could not be decoded and were left out. {error}", errors.len());
        parsed.warnings.push(Warning::new("skipped_files", detail));
    }
    if let Some(entry) = others.first() {
        let detail = format!(
            "{} file(s), such as {}, are not PNG, JPEG, WebP or BMP and were left out.",
            others.len(),
            format_excerpt(&entry.path)
        );
        parsed.warnings.push(Warning::new("skipped_files", detail));
    }
    Ok(parsed)
}
