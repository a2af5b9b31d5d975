//! Tests that an irregularly formatted file parses to the same rows as its canonical form, or returns a specific error.

use serde_json::{Value, json};

use crate::service::{Service, collect_field, find_warning};
use crate::tables::{SeededRng, generate_csv};

/// Uploads `file` and returns the dataset JSON, with the `rows` field set to the parsed rows instead of the row count.
pub fn parse_upload(service: &Service, options: &str, file: impl AsRef<[u8]>) -> Value {
    let mut dataset = service.upload_dataset(&format!("file&{options}"), file);
    dataset["rows"] = service.get_json("/datasets/file/rows?limit=100000")["rows"].take();
    service.send_delete("/datasets/file").expect_json(204);
    dataset
}

#[test]
fn irregular_files_parse_to_expected_rows() {
    let service = Service::start_default_service();
    let two_rows = json!([{"a": 1, "b": 2.5}, {"a": 3, "b": 4}]);
    for (file, rows) in [
        (
            "y,name\na,Big Red Hat\nb,Old Blue Coat",
            json!([{"y": "a", "name": "Big Red Hat"}, {"y": "b", "name": "Old Blue Coat"}]),
        ),
        ("a,b\n\"x\ry\",\"p\n\"\"q\"\"\"\n", json!([{"a": "x\ry", "b": "p\n\"q\""}])),
        (
            "zone,n\nEU,1\nNA,NA\nAPAC,3",
            json!([{"zone": "EU", "n": 1}, {"zone": "NA", "n": null}, {"zone": "APAC", "n": 3}]),
        ),
        ("zip\n02134\n00501", json!([{"zip": "02134"}, {"zip": "00501"}])),
        ("id\n9007199254740993\n9007199254740995", json!([{"id": "9007199254740993"}, {"id": "9007199254740995"}])),
        ("\u{feff}a,b\r\n1,2.5\r\n\r\n3,4\r\n,\r\n", two_rows.clone()),
        ("a,b\r1,2.5\r3,4", two_rows.clone()),
        ("a;b;\n1;2,5;\n3;4;;\n", two_rows.clone()),
        (" a | b \n 1 | 2.5 \n 3 | 4 ", two_rows.clone()),
        ("sep=;\na;b\n1;2,5\n3;4", two_rows.clone()),
        ("Monthly report\n\na\tb\n1\t2.5\n3\t4\nTotal\t6.5", two_rows.clone()),
        ("a,b\nkg,m\n1,2.5\n3,4", two_rows.clone()),
        ("[{\"a\": 1, \"b\": 2.5}, {\"b\": 4, \"a\": 3}]", two_rows.clone()),
        ("{\"a\": 1, \"b\": 2.5}\n{\"a\": 3, \"b\": \"4\"}\n", two_rows),
        ("{\"a\": {\"x\": 1}}\n{\"b\": true}", json!([{"a.x": 1, "b": null}, {"a.x": null, "b": "true"}])),
        ("{\"inputs\": [[1, 2]], \"targets\": [[0, 1]]}", json!([{"col1": 1, "col2": 2, "target1": 0, "target2": 1}])),
        ("1,x\n2,y", json!([{"col1": 1, "col2": "x"}, {"col1": 2, "col2": "y"}])),
        (",a,a\n1,2,3", json!([{"col1": 1, "a": 2, "a_2": 3}])),
        (
            "land,2019,2020\nA,1.5,7\nB,9,2",
            json!([{"land": "A", "2019": 1.5, "2020": 7}, {"land": "B", "2019": 9, "2020": 2}]),
        ),
        ("p,q\n\"$1,234.50\",42.1%\n(7),-3 %", json!([{"p": 1234.5, "q": 0.421}, {"p": -7, "q": -0.03}])),
        ("p;q\n1.234;1 234,5\n1,234;−2", json!([{"p": 1234, "q": 1234.5}, {"p": 1.234, "q": -2}])),
        ("d,e\n03/04/2021,13/04/2021 1:05 PM", json!([{"d": "2021-04-03", "e": "2021-04-13T13:05:00"}])),
        (
            "d,e\n\"Jan 5, 2024\",2024-01-05T10:00:00.5+02:00\n31.1.2024,2024/1/5",
            json!([{"d": "2024-01-05", "e": "2024-01-05T08:00:00.5"}, {"d": "2024-01-31", "e": "2024-01-05"}]),
        ),
        (
            "t,u\nTrue,Zoe\u{308}\nTRUE,Zo\u{eb}",
            json!([{"t": "True", "u": "Zo\u{eb}"}, {"t": "True", "u": "Zo\u{eb}"}]),
        ),
        ("a,b,c\n,kg,\n1,2,x\u{a0}y\n3,4,z", json!([{"a": 1, "b": 2, "c": "x y"}, {"a": 3, "b": 4, "c": "z"}])),
        ("kids\n0\n1\n2\n3+", json!([{"kids": "0"}, {"kids": "1"}, {"kids": "2"}, {"kids": "3+"}])),
    ] {
        assert_eq!(parse_upload(&service, "", file)["rows"], rows, "{file:?}");
    }
}

#[test]
fn footers_are_skipped_and_rows_with_missing_values_are_retained() {
    let service = Service::start_default_service();
    let houses =
        |rows| generate_csv("house,area,price", rows, |row, _| format!("H{row:05},{},{}", 50 + row % 9, 100 + row % 7));
    let parse_with_footer = |rows: usize, footer: &str| {
        let dataset = parse_upload(&service, "", format!("{}\n{footer}\n", houses(rows).trim_end()));
        let mut codes = collect_field(&dataset["warnings"], "code");
        codes.retain(|code| code == "totals_row" || code == "footer_row");
        (dataset["rows"].as_array().unwrap().len() - rows, json!(codes))
    };
    for (footer, kept_count, codes) in [
        ("Total,,9460\nSource: county,,", 0, json!(["totals_row", "footer_row"])),
        ("Total,,9460\nUnaudited,,", 0, json!(["totals_row", "footer_row"])),
        (",,\nNotes,,\nDraft,,", 0, json!(["footer_row", "footer_row"])),
        ("Prices are in thousands,,", 0, json!(["footer_row"])),
        ("Sum,900,9460\nAverage,54,236.5", 0, json!(["totals_row", "totals_row"])),
        ("H99999,,\nTotal,,9460", 1, json!(["totals_row"])),
        ("Mean,54,103\nStd dev,2,3\nSource:,county,", 0, json!(["totals_row", "footer_row", "footer_row"])),
        ("Max,54,101", 1, json!([])),
        ("H99999,,", 1, json!([])),
        ("Total Recall,54,101", 1, json!([])),
    ] {
        assert_eq!(parse_with_footer(40, footer), (kept_count, codes), "{footer}");
    }
    assert_eq!(parse_with_footer(2, "Average,54,101"), (1, json!([])));
    // A file is parsed in chunks of 256 KiB, and one of these footers spans the first chunk boundary.
    for rows in (262_144 - 17) / 14 - 3..=262_144 / 14 {
        assert_eq!(parse_with_footer(rows, "Total,,9460\nSource: county,,").0, 0, "{rows} rows");
    }
}

#[test]
fn subtotal_rows_are_skipped_at_any_position() {
    let service = Service::start_default_service();
    let rows = |options: &str, file: &str| parse_upload(&service, options, file)["rows"].take();
    let clean = "region,units,sales\nNorth,1,10.5\nNorth,2,20\nSouth,4,7\nSouth,3,1\n";
    let block = |first: &str, second: &str| clean.replace("South,4", &format!("{first}\nSouth,4")) + second;
    for report in [
        block("North Total,3,30.5", "South Total,7,8\nGrand Total,10,38.5\n"),
        block("Total,3,30.5", "Total,7,8\n"),
        block("小计,,30.5", "All,10,38.5\n"),
        clean.replace("sales\n", "sales\nInsgesamt,10,38.5\n"),
        block("region,units,sales", "\u{feff}region,units,sales\n"),
    ] {
        assert_eq!(rows("", &report), rows("", clean), "{report}");
        assert_eq!(parse_upload(&service, "", &report)["columns"][0]["distinct"], 2);
        assert_eq!(rows("keep_rows=true", &report).as_array().unwrap().len(), report.lines().count() - 1);
    }
    let long = generate_csv("a,b", 20, |row, _| format!("{row},2.5"));
    assert_eq!(rows("", &format!("{long}190,50\n")), rows("", &long));
    for data in
        [block("Total loss,3,30.5", "Total loss,5,5\n"), block("Total Recall,2,25", ""), format!("{long}190,3\n")]
    {
        assert_eq!(rows("", &data).as_array().unwrap().len(), data.lines().count() - 1, "{data}");
    }
    service.try_upload_dataset("d", block("region,sales,units", "")).assert_problem(422, "another order");
    assert_eq!(
        collect_field(&rows("", "n,cost\n1,$5.50\n2, $ -   \n3,$-\n"), "cost"),
        [json!(5.5), json!(0), json!(0)]
    );
}

#[test]
fn uncertain_parse_produces_warning() {
    let service = Service::start_default_service();
    let column = |cells: &str| {
        format!("n,x\n{}", cells.split(' ').map(|cell| format!("{0},{cell}\n", cell.len())).collect::<String>())
    };
    for (cells, line) in [("$5 €6 $7", 3), ("10 11% 12", 3), ("5% £2", 3), (&format!("{}9", "1% ".repeat(90_000)), 2)]
    {
        assert_eq!(find_warning(&parse_upload(&service, "", column(cells)), "mixed_units")["line"], line);
    }
    for cells in ["$5 6 USD7 $-", "0 11% -2.5% ?", "€5 6EUR 7"] {
        assert_eq!(parse_upload(&service, "", column(cells))["warnings"], json!([]), "{cells}");
    }
    let filtered = parse_upload(&service, "", "region,sales\nNorth,1\nNorth,2\nTotal,9\nSouth,4\nSouth,3\n");
    assert!(find_warning(&filtered, "possible_totals")["detail"].as_str().unwrap().contains("data row 3"));
    let days = parse_upload(
        &service,
        "",
        generate_csv("day,seen,pay", 30, |row, _| {
            format!("{},{},{}", 30_000 + row, 45_000 + row * 9, 30_000 + row * 900)
        }),
    );
    assert_eq!(collect_field(&days["warnings"], "code"), ["serial_dates"]);
    assert_eq!(collect_field(&days["warnings"], "column"), ["seen"]);
    assert_eq!(collect_field(&days["columns"], "type"), ["date", "number", "number"]);
}

#[test]
fn ambiguous_or_malformed_file_is_rejected_with_cause() {
    let service = Service::start_default_service();
    for (file, status, cause, line) in [
        ("a,b\n1,2\n\"x\ny\",2\r\n\r\n1,2,3\n", 422, "too_many_cells", json!(6)),
        ("a,b\n1,\"x\n2,y\n", 422, "unclosed_quote", json!(2)),
        ("d,n\n03/04/2021,1\n05/06/2021,2", 422, "date_format=dmy", json!(2)),
        ("d,n\n13/04/2021,1\n04/13/2021,2", 422, "disagree", json!(3)),
        ("a;b\n1,234;x\n5,678;y", 422, "decimal=comma", json!(2)),
        (",220.5\n0.1,-4.5\n0.2,-4.25\n0.3,-4", 422, "header=true", json!(1)),
        ("a,b1,23,4", 422, "--data-binary", json!(null)),
        ("species,massAdelie,3750Adelie,3800Gentoo,5000", 422, "--data-binary", json!(null)),
        ("```json\n[{\"a\": 1}]\n```", 400, "code fence", json!(1)),
        ("[{\"a\": \"1,5\", \"b\": \"14.390\"}]", 422, "ambiguous_decimal", json!(1)),
        ("", 422, "empty_file", json!(null)),
        ("[{\"a\": 1},\n{\"a\": }]", 400, "invalid_json", json!(2)),
        ("{\"inputs\": [[1], [2]], \"targets\": [0]}", 422, "targets", json!(null)),
        ("\0\u{1}\u{2}\u{3}\u{4}\u{5}\u{6}", 400, "JSON Lines", json!(null)),
    ] {
        assert_eq!(service.try_upload_dataset("file", file).assert_problem(status, cause)["line"], line, "{file:?}");
    }
}

#[test]
fn options_resolve_ambiguity() {
    let service = Service::start_default_service();
    for (options, file, row) in [
        ("date_format=mdy", "d\n03/04/2021", json!({"d": "2021-03-04"})),
        ("date_format=%25Y%25m%25d", "d,n\n20210304,7", json!({"d": "2021-03-04", "n": 7})),
        ("decimal=comma", "a;b\n1,234;x", json!({"a": 1.234, "b": "x"})),
        ("header=false", "x,y\np,q", json!({"col1": "x", "col2": "y"})),
        ("header=true", "1,2\n3,4", json!({"1": 3, "2": 4})),
        ("delimiter=space", "a b\n1 2", json!({"a": 1, "b": 2})),
        ("missing=NA,unknown", "a,b\nNA,unknown\nEU,x", json!({"a": null, "b": null})),
        ("types={\"zip\":\"number\"}", "zip\n007", json!({"zip": 7})),
    ] {
        assert_eq!(parse_upload(&service, options, file)["rows"][0], row, "{options}");
    }
}

#[test]
fn invalid_numeric_cell_is_reported_and_missing() {
    let service = Service::start_default_service();
    for bad in ["12kg", "oops"] {
        let dataset = parse_upload(
            &service,
            "",
            generate_csv(
                "w,k",
                5000,
                |row, _| if row == 4000 { format!("{bad},a") } else { format!("{},a", row % 90) },
            ),
        );
        assert_eq!((&dataset["columns"][0]["type"], &dataset["rows"][4000]["w"]), (&json!("number"), &json!(null)));
        let warning = find_warning(&dataset, "unreadable_cells");
        assert!(warning["line"] == 4002 && warning["detail"].as_str().unwrap().contains(bad), "{warning}");
    }
}

#[test]
fn last_cells_of_large_file_determine_types_and_formats() {
    let service = Service::start_default_service();
    let line = |row, _: &mut SeededRng| {
        if row < 89_999 { "1.50;03/04/2021;1,234".into() } else { "007;13/04/2021;0,5".to_owned() }
    };
    assert_eq!(
        parse_upload(&service, "", generate_csv("code;day;v", 90_000, line))["rows"][0],
        json!({"code": "1.50", "day": "2021-04-03", "v": 1.234})
    );
}

#[test]
fn all_encodings_decode_to_identical_text() {
    let service = Service::start_default_service();
    for (label, words) in [
        ("windows-1252", "Café à la crème, très élevé"),
        ("gbk", "北京市的天气今天很好，温度适中"),
        ("shift_jis", "東京の天気は今日とても良いです"),
        ("utf-16le", "Zoë 北京"),
        ("utf-16be", "Zoë 北京"),
    ] {
        let text = generate_csv("name;n", 20, |row, _| format!("{words};{row}"));
        let units = || "\u{feff}".encode_utf16().chain(text.encode_utf16());
        let bytes: Vec<u8> = match label {
            "utf-16le" => units().flat_map(u16::to_le_bytes).collect(),
            "utf-16be" => units().flat_map(u16::to_be_bytes).collect(),
            _ => encoding_rs::Encoding::for_label(label.as_bytes()).unwrap().encode(&text).0.into(),
        };
        assert_eq!(parse_upload(&service, "", bytes)["rows"][19], json!({"name": words, "n": 19}), "{label}");
    }
}

#[test]
fn random_tables_round_trip_in_random_dialects() {
    let service = Service::start_default_service();
    for seed in 0..150 {
        let random = &mut SeededRng::new(seed);
        let (delimiter, ending, padding) = (
            random.sample_item(&[",", ";", "\t", "|"]),
            random.sample_item(&["\n", "\r\n", "\r"]),
            random.sample_item(&["", "", " "]),
        );
        let (comma, quote_all, trailing, missing_marker) = (
            delimiter != "," && random.sample_index_below(2) == 0,
            random.sample_index_below(3) == 0,
            random.sample_index_below(4) == 0,
            random.sample_item(&["", "N/A", "null"]),
        );
        let (style, kinds): (usize, Vec<usize>) = (
            random.sample_index_below(4),
            (0..2 + random.sample_index_below(5)).map(|_| random.sample_index_below(4)).collect(),
        );
        let mut cell = |kind: usize, row: usize| -> (Value, String) {
            let (integer, day, month) = (
                random.sample_index_below(2000) as i64 - 1000,
                if row == 0 { 25 } else { 1 + random.sample_index_below(28) },
                1 + random.sample_index_below(12),
            );
            match kind {
                _ if row > 2 && random.sample_index_below(12) == 0 => (Value::Null, missing_marker.into()),
                0 => (integer.into(), integer.to_string()),
                1 => {
                    let text = format!("{integer}.25");
                    (text.parse::<f64>().unwrap().into(), if comma { text.replace('.', ",") } else { text })
                }
                2 => {
                    let iso = format!("2023-{month:02}-{day:02}");
                    (
                        iso.clone().into(),
                        [
                            iso,
                            format!("{day}/{month}/2023"),
                            format!("{month:02}/{day:02}/23"),
                            format!("{day:02}.{month:02}.2023"),
                        ][style]
                            .clone(),
                    )
                }
                _ => {
                    let text = random.sample_item(&[
                        "red",
                        "dark blue",
                        "a, b",
                        "x;y",
                        "say \"hi\"",
                        "two\nlines",
                        "Zoë",
                        "北京",
                        "it's",
                    ]);
                    (text.into(), text.into())
                }
            }
        };
        let names: Vec<(Value, String)> =
            (0..kinds.len()).map(|column| (Value::Null, format!("column {column}"))).collect();
        let rows: Vec<Vec<(Value, String)>> = (0..8 + seed as usize % 30)
            .map(|row| kinds.iter().map(|&kind| cell(kind, row)).collect())
            .filter(|row: &Vec<_>| row.iter().any(|cell| !cell.0.is_null()))
            .collect();
        let write = |(_, text): &(Value, String)| {
            if quote_all || text.contains(delimiter) || text.contains(['"', '\n']) {
                format!("\"{}\"", text.replace('"', "\"\""))
            } else {
                format!("{padding}{text}")
            }
        };
        let line = |cells: &Vec<(Value, String)>| {
            cells.iter().map(write).collect::<Vec<_>>().join(delimiter) + if trailing { delimiter } else { "" } + ending
        };
        let file: String = std::iter::once(&names).chain(&rows).map(line).collect();
        println!("seed {seed}: {file:?}");
        let dataset = parse_upload(&service, "", &file);
        for (column, (_, name)) in names.iter().enumerate() {
            assert_eq!(
                collect_field(&dataset["rows"], name),
                rows.iter().map(|row| row[column].0.clone()).collect::<Vec<_>>()
            );
        }
    }
}
