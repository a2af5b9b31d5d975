//! Large uploads, which are parsed while they are received and stored in packed blocks.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::service::{Service, assert_values_close, collect_field, find_warning, wait_until};
use crate::tables::generate_csv;

const ROW_COUNT: usize = 200_000;

fn fetch_row(service: &Service, dataset: &str, row: usize) -> Value {
    service.get_json(&format!("/datasets/{dataset}/rows?offset={row}&limit=1"))["rows"][0].take()
}

#[test]
fn large_table_preserves_row_order() {
    let service = Service::start_default_service();
    service.upload_dataset(
        "large",
        generate_csv("n,label,note", 150_000, |row, _| format!("{}.25,k{},\"line\n{row}\"", row, row % 300)),
    );
    for row in [0, 65_535, 65_536, 149_999] {
        let expected =
            json!([{"n": row as f64 + 0.25, "label": format!("k{}", row % 300), "note": format!("line\n{row}")}]);
        assert_eq!(service.get_json(&format!("/datasets/large/rows?offset={row}&limit=1"))["rows"], expected);
    }
}

#[test]
fn large_table_round_trips_and_summarizes_every_numeric_encoding() {
    let values = |row: usize| {
        let x = row as f64;
        // Each successive block of the last column requires a wider numeric encoding.
        let widening = [x % 256.0, -(x % 999.0), x / 100.0, x / 7.0][row / 65_536];
        [
            x + 5.0,
            x % 256.0,
            x % 500.0 - 250.0,
            (x - 9.0) / 1000.0,
            x / 1024.0 / 1024.0,
            x / 3.0,
            1e10 + x * 2.0,
            widening,
        ]
    };
    let line =
        |row, _: &mut _| format!("{},{}", values(row).map(|value| value.to_string()).join(","), ["", "0.5"][row % 2]);
    let mut service = Service::start_default_service();
    let dataset = service.upload_dataset("d", generate_csv("a,b,c,d,e,f,g,h,gappy", ROW_COUNT, line));
    service.restart_process();
    for row_index in [0, 1, 65_535, 65_536, 140_001, ROW_COUNT - 1] {
        let cells = fetch_row(&service, "d", row_index);
        let cells: Vec<_> = cells.as_object().unwrap().values().map(Value::as_f64).collect();
        assert_eq!(cells, [&values(row_index).map(Some)[..], &[[None, Some(0.5)][row_index % 2]]].concat());
    }
    for (index, column) in dataset["columns"].as_array().unwrap().iter().take(8).enumerate() {
        let iter_values = || (0..ROW_COUNT).map(|row| values(row)[index]);
        let expected = json!([
            iter_values().fold(f64::MAX, f64::min),
            iter_values().fold(f64::MIN, f64::max),
            iter_values().sum::<f64>() / ROW_COUNT as f64
        ]);
        assert_values_close(&json!([column["min"], column["max"], column["mean"]]), &expected, 1e-6);
    }
    assert_eq!(dataset["columns"][0]["histogram"], json!(vec![ROW_COUNT / 10; 10]));
    assert_eq!(dataset["columns"][8]["missing"], ROW_COUNT / 2);
    assert_eq!(collect_field(&dataset["warnings"], "column"), ["a"]);
}

#[test]
fn large_table_detects_totals_duplicates_and_formats_in_final_rows() {
    let line = |row: usize, _: &mut _| match row {
        100_000 => "North Total;;;150000;".into(),
        _ if row == ROW_COUNT - 1 => "south;u1;1,5;1,5;none yet".into(),
        _ => format!("north;u{0};1,{1:03};1,5;{0}", row % 150_000, row % 1000),
    };
    let service = Service::start_default_service();
    let dataset = service.upload_dataset("d", generate_csv("region;id;x;y;n", ROW_COUNT, line));
    assert_eq!(dataset["rows"], ROW_COUNT - 1);
    assert_eq!(dataset["columns"][1]["distinct"], 149_999);
    assert!(find_warning(&dataset, "duplicate_rows")["detail"].as_str().unwrap().starts_with("49999 row"));
    assert_eq!(
        fetch_row(&service, "d", 100_000),
        json!({"region": "north", "id": "u100001", "x": 1.001, "y": 1.5, "n": 100_001})
    );

    let dates = generate_csv("day,n", ROW_COUNT, |row, _| {
        format!("{}/2024,{row}", if row == ROW_COUNT - 1 { "02/13" } else { "01/02" })
    });
    service.upload_dataset("dates", dates);
    assert_eq!(fetch_row(&service, "dates", 0)["day"], "2024-01-02");
}

/// Sends `request` with all but the last byte of `file`, and returns the open connection.
fn send_all_but_last_byte(service: &Service, request: &str, file: &str) -> TcpStream {
    let mut connection = TcpStream::connect(&service.address).unwrap();
    let head = format!("{request} HTTP/1.1\r\nconnection: close\r\ncontent-length: {}", file.len());
    connection.write_all(format!("{head}\r\n\r\n{}", &file[..file.len() - 1]).as_bytes()).unwrap();
    connection
}

#[test]
fn stalled_or_aborted_uploads_are_non_blocking_and_cleaned_up() {
    let file = generate_csv("x,words", ROW_COUNT, |row, _| format!("{row},{}", "word ".repeat(25)));
    let service = Service::start_local_service(&[]);
    let mut paused: Vec<_> = (0..4)
        .map(|index| send_all_but_last_byte(&service, &format!("POST /datasets?name=paused{index}"), &file))
        .collect();
    assert_eq!(service.upload_dataset("meanwhile", &file)["rows"], ROW_COUNT);
    paused.truncate(1);
    paused[0].write_all(b"\n").unwrap();
    assert!(std::io::read_to_string(&paused[0]).unwrap().starts_with("HTTP/1.1 201"));
    drop(send_all_but_last_byte(&service, "POST /datasets?name=cut", &file));
    wait_until(|| service.get_data_directory().join("files/incoming").read_dir().unwrap().count() == 0);
    assert_eq!(service.upload_dataset("after", &file)["rows"], ROW_COUNT);
    assert_eq!(collect_field(&service.get_json("/datasets")["items"], "name"), ["after", "meanwhile", "paused0"]);
}

#[test]
fn early_parse_error_is_returned_after_full_upload() {
    let file = generate_csv("x,words", ROW_COUNT, |row, _| {
        format!("{row},{}{}", "word ".repeat(25), if row == 5000 { ",more" } else { "" })
    });
    assert_eq!(
        Service::start_default_service().try_upload_dataset("d", file).assert_problem(422, "3 cells")["line"],
        5002
    );
}

#[test]
fn form_options_after_large_file_are_applied() {
    let file = generate_csv("x,y", ROW_COUNT, |row, _| format!("{row},-200"));
    let part =
        |name: &str, body: &str| format!("--X\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{body}\r\n");
    let (service, headers) = (Service::start_default_service(), [("content-type", "multipart/form-data; boundary=X")]);
    for (trailing_part, missing) in [(part("name", "d"), 0), (part("missing", "-200"), ROW_COUNT)] {
        let dataset = service
            .send_request("POST", "/datasets", &headers, part("file", &file) + &trailing_part + "--X--\r\n")
            .expect_json(201);
        assert_eq!(dataset["columns"][1]["missing"], missing);
    }
}

#[test]
fn revision_uses_options_set_during_upload() {
    let (service, file) = (
        Service::start_default_service(),
        generate_csv("zip,words", ROW_COUNT, |row, _| format!("{},{}", row % 9, "word ".repeat(25))),
    );
    service.upload_dataset("d", "zip,words\n1,a\n2,b\n");
    let mut paused = send_all_but_last_byte(&service, "PUT /datasets/d", &file);
    service.send_json("PATCH", "/datasets/d", json!({"types": {"zip": "category"}})).expect_json(201);
    paused.write_all(b"\n").unwrap();
    assert!(std::io::read_to_string(paused).unwrap().starts_with("HTTP/1.1 201"));
    assert_eq!(service.get_json("/datasets/d@3")["columns"][0]["type"], "category");
}

#[test]
fn duplicate_detection_ignores_missing_value_encoding() {
    let header = format!("{:117}\n", "{'descr': '<f8', 'fortran_order': False, 'shape': (70000, 2)}");
    let cells = (0..70_000).flat_map(|row| [-f64::NAN, f64::from(row % 66_000)]).flat_map(f64::to_le_bytes);
    let file = Vec::from_iter(b"\x93NUMPY\x01\0\x76\0".iter().copied().chain(header.bytes()).chain(cells));
    let dataset = Service::start_default_service().upload_dataset("d", file);
    assert!(find_warning(&dataset, "duplicate_rows")["detail"].as_str().unwrap().starts_with("4000 row"));
}

#[test]
fn stalled_multipart_form_times_out() {
    let service = Service::start_local_service(&[]);
    let mut connection = TcpStream::connect(&service.address).unwrap();
    let head = "POST /datasets HTTP/1.1\r\ncontent-type: multipart/form-data; boundary=X\r\ncontent-length: 999";
    write!(connection, "{head}\r\n\r\n--X\r\nContent-Dis").unwrap();
    connection.set_read_timeout(Some(std::time::Duration::from_secs(120))).unwrap();
    let mut status = [0; 12];
    connection.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 408");
}
