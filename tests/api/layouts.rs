//! Tests that CSV dialects, headers, footers and encodings are parsed correctly or rejected with a specific error.

use serde_json::{Value, json};

use crate::reading::parse_upload;
use crate::service::{Service, collect_field, find_warning};
use crate::tables::{generate_csv, load_misread_fixture};

fn list_column_names(dataset: &Value) -> Vec<Value> {
    collect_field(&dataset["columns"], "name")
}

#[test]
fn upload_parses_backslash_escapes() {
    let service = Service::start_default_service();
    let read_items = |file: &[u8]| collect_field(&parse_upload(&service, "", file)["rows"], "item");
    let expected = ["nut", "screen 40\"", "bolt", "washer", "screen 32\"", "nail"];
    assert_eq!(read_items(&load_misread_fixture("backslash-quote.csv")), expected);
    assert_eq!(read_items(&load_misread_fixture("backslash-comma.csv")), ["nut", "tv 40\", black"]);
    assert_eq!(read_items(b"item,n\n\"say \\\"hi\\\"\",1\n\"a\\\\b\",2\n"), ["say \"hi\"", "a\\b"]);
    assert_eq!(read_items(b"item;n\n\"40\\\"\";1\nnut;2\n"), ["40\"", "nut"]);
    // In a file that escapes quotes by doubling, a backslash is a literal character.
    assert_eq!(read_items(b"item,n\n\"C:\\dir\\\",1\n\"a \"\"b\"\"\",2\n"), ["C:\\dir\\", "a \"b\""]);
    let late_escape_file =
        generate_csv(
            "item,n",
            60_000,
            |row, _| if row == 59_000 { r#""40\"",1"#.into() } else { format!("nut,{row}") },
        );
    let items = read_items(late_escape_file.as_bytes());
    assert_eq!((items.len(), &items[59_000]), (60_000, &json!("40\"")));
    service.try_upload_dataset("d", "item,n\n\"40\\\"\",1\n\"C:\\\",2\n").assert_problem(422, "backslash");
    service.try_upload_dataset("d", "item,n\n\"40,1\nnut,2\n\"bolt\",3\n").assert_problem(422, "unclosed_quote");
}

#[test]
fn upload_parses_whitespace_columns_and_row_names() {
    let service = Service::start_default_service();
    let spaced = parse_upload(&service, "", load_misread_fixture("spaces.data"));
    assert_eq!(spaced["rows"][2], json!({"col1": 12.5, "col2": 0, "col3": 17.1, "col4": 34.7}));
    assert_eq!(collect_field(&spaced["rows"], "col1").len(), 3);
    let named = json!([{"len": 0.13, "kind": "a"}, {"len": 0.76, "kind": "b"}]);
    for (file, expected) in [
        (load_misread_fixture("r-rownames.tsv"), named.clone()),
        (b"\"len\" \"kind\"\n\"1\" 0.13 \"a\"\n\"2\" 0.76 \"b\"\n".into(), named.clone()),
        (b"len   kind\n0.13  a\n0.76  b\n".into(), named),
        (
            b"18.0   8  307.\t\"a b\"\n15.0   6  350.\t\"c d\"\n".into(),
            json!([{"col1": 18, "col2": 8, "col3": 307, "col4": "a b"}, {"col1": 15, "col2": 6, "col3": 350, "col4": "c d"}]),
        ),
        (b"Body weight\n12.5 kg\n13.5 kg\n".into(), json!([{"Body weight": 12.5}, {"Body weight": 13.5}])),
        (
            b"Sales month\nJan 2023\nFeb 2023\n".into(),
            json!([{"Sales month": "2023-01-01"}, {"Sales month": "2023-02-01"}]),
        ),
    ] {
        assert_eq!(parse_upload(&service, "", &file)["rows"], expected, "{}", file.escape_ascii());
    }
    service.try_upload_dataset("d", "id,price\n1,2,5\n2,3,5\n").assert_problem(422, "too_many_cells");
}

#[test]
fn unsupported_text_format_error_names_format() {
    let service = Service::start_default_service();
    for (file, name) in [
        (load_misread_fixture("small.arff"), "ARFF"),
        (load_misread_fixture("small.libsvm"), "LIBSVM"),
        (b"| a | b |\n|---|---|\n| 1 | 2 |\n".into(), "Markdown"),
        (b"<!DOCTYPE html>\n<p>Sign in, please</p>\n".into(), "HTML"),
    ] {
        assert_eq!(service.try_upload_dataset("d", file).assert_problem(400, name)["code"], "unsupported_format");
    }
}

#[test]
fn date_format_is_applied_or_rejected() {
    let service = Service::start_default_service();
    assert_eq!(
        parse_upload(&service, "date_format=ymd", "day,y\n21/03/04,1\n2022-05-06,2\n")["rows"][0]["day"],
        "2021-03-04"
    );
    assert_eq!(
        parse_upload(&service, "date_format=MM/DD/YYYY", load_misread_fixture("us-dates.csv"))["rows"][0]["day"],
        "2021-03-04"
    );
    for value in ["ymd", "medium", "date_format=mdy", "%25Q", "%25d/%25m"] {
        let response =
            service.try_upload_dataset(&format!("d&date_format={value}"), load_misread_fixture("us-dates.csv"));
        assert_eq!(response.expect_json(422)["field"], "date_format", "{value}");
    }
}

#[test]
fn header_detection_selects_column_name_row() {
    let service = Service::start_default_service();
    assert_eq!(
        service.try_upload_dataset("d", load_misread_fixture("series.csv")).assert_problem(422, "ambiguous_header")["line"],
        1
    );
    let series = parse_upload(&service, "header=true", load_misread_fixture("series.csv"));
    assert_eq!(
        (list_column_names(&series), collect_field(&series["rows"], "0").len()),
        (vec![json!("col1"), json!("0")], 4)
    );
    assert_eq!(
        list_column_names(&parse_upload(&service, "", load_misread_fixture("comment-commas.csv"))),
        ["x", "z", "y"]
    );
    assert_eq!(
        list_column_names(&parse_upload(&service, "", "# by hand, Monday\ncolor,size\nred,big\nblue,small\n")),
        ["color", "size"]
    );
    assert_eq!(list_column_names(&parse_upload(&service, "", "#,x\n1,2.5\n2,3.5\n")), ["#", "x"]);
    assert_eq!(
        list_column_names(&parse_upload(&service, "", load_misread_fixture("numbered-header.csv"))),
        ["1", "2", "3", "4"]
    );
    assert_eq!(collect_field(&parse_upload(&service, "", "1,2,3\n4,5,6\n")["rows"], "col1"), [1, 4]);
    service
        .try_upload_dataset("d", load_misread_fixture("no-header-words.csv"))
        .assert_problem(422, "ambiguous_header");
    assert_eq!(
        parse_upload(&service, "header=false", load_misread_fixture("no-header-words.csv"))["rows"][0]["col1"],
        "red"
    );
}

#[test]
fn second_header_and_units_rows_are_skipped() {
    let service = Service::start_default_service();
    for (name, column, first_value) in
        [("second-header.csv", "gender", json!("Male")), ("units-row.csv", "amount", json!(23.5))]
    {
        let dataset = parse_upload(&service, "", load_misread_fixture(name));
        assert_eq!(
            (&dataset["rows"][0][column], &find_warning(&dataset, "units_row")["line"]),
            (&first_value, &json!(2))
        );
    }
    assert_eq!(
        collect_field(&parse_upload(&service, "", "n,name,city\n,Ann,Rome\n2,Bob,Oslo\n3,Cy,Bern\n")["rows"], "name")
            .len(),
        3
    );
}

#[test]
fn last_row_is_total_only_if_sum_matches() {
    let service = Service::start_default_service();
    let read_brands = |file: &str| collect_field(&parse_upload(&service, "", file)["rows"], "brand");
    assert_eq!(read_brands("brand,price,n\nShell,1.8,40\nBP,1.7,35\nEsso,1.9,22\nTotal,1.75,31\n").len(), 4);
    for total in ["Total,100.0", "Grand Total,100", "Sum,99.9"] {
        assert_eq!(read_brands(&format!("brand,share\na,33.3\nb,33.3\nc,33.3\n{total}\n")).len(), 3, "{total}");
    }
    assert_eq!(read_brands("brand,n\na,3\nb,3\nc,3\nTotal,10\n").len(), 3);
    assert_eq!(read_brands(&(generate_csv("brand,n", 20, |row, _| format!("b{row},3")) + ",62\n")).len(), 20);
    assert_eq!(read_brands("brand,score\nfine,95\nall good,94\nbad,80\n").len(), 3);
}

#[test]
fn utf8_with_invalid_byte_is_never_misdecoded() {
    let service = Service::start_default_service();
    let text = generate_csv("city,n", 200, |row, _| format!("{},{row}", ["Zürich", "Köln"][row % 2]));
    let file = [text.as_bytes(), b"Gen\xe8ve,1\n"].concat();
    assert_eq!(service.try_upload_dataset("d", &file).assert_problem(422, "ambiguous_encoding")["field"], "encoding");
    let dataset = parse_upload(&service, "encoding=utf-8", &file);
    assert_eq!(
        (&dataset["rows"][0]["city"], &find_warning(&dataset, "undecodable_text")["line"]),
        (&json!("Zürich"), &json!(202))
    );
}

#[test]
fn header_is_distinguished_from_first_row() {
    let service = Service::start_default_service();
    for (file, expected) in [
        ("# a b c\n1.5 2.5 3.5\n4.5 5.5 6.5\n", json!({"a": 1.5, "b": 2.5, "c": 3.5})),
        ("blood pressure\tage\n120 80\t40\n130 85\t50\n125 70\t45\n", json!({"blood pressure": "120 80", "age": 40})),
        ("group,x\nControl,\nA,1.5\nB,2.5\nA,3.5\nB,4.5\n", json!({"group": "Control", "x": null})),
        ("site,weight\nname,kg\nA,1.5\nB,2.5\nA,3.5\n", json!({"site": "A", "weight": 1.5})),
        ("sex,age\nResponse,Open-Ended Response\nF,30\nM,41\nF,25\n", json!({"sex": "F", "age": 30})),
        ("#id,height,weight\nint,cm,kg\n1,2,3\n2,5,6\n3,8,9\n", json!({"#id": 1, "height": 2, "weight": 3})),
    ] {
        assert_eq!(parse_upload(&service, "", file)["rows"][0], expected, "{file}");
    }
    service.try_upload_dataset("d", "t,v\na\\,b,1.5\nc,2\nd,3\n").assert_problem(422, "backslash");
    let mixed = [b"x,y\ncaf\xe9,1\n".to_vec(), b"plain,1\n".repeat(200_000), "Zürich,1\n".repeat(500).into()].concat();
    service.try_upload_dataset("d", mixed).assert_problem(422, "ambiguous_encoding");
    let mostly_latin = [b"x,y\n".to_vec(), b"K\xf6ln,1\n".repeat(150), "Zürich,1\n".repeat(50).into()].concat();
    service.try_upload_dataset("d", mostly_latin).assert_problem(422, "ambiguous_encoding");
}

#[test]
fn only_final_total_may_deviate_from_sum() {
    let service = Service::start_default_service();
    let unlabelled =
        generate_csv("k,x", 13, |row, _| format!("k{row},{}", if row == 12 { 22 } else { 1 + usize::from(row > 3) }));
    for (file, expected_count) in [
        ("region,sales,price,margin\nN,10,5.5,0.3\nS,11,6.5,0.4\nE,12,5.5,0.5\nTotal,33,5.83,0.4\n", 3),
        ("brand,x\nA,3\nB,3\nC,4\nTotal,9\nD,5\n", 5),
        ("k,x,y\na,31,20\nb,52,14\nc,17,33\n,100,67\n", 3),
        (&unlabelled, 13),
    ] {
        assert_eq!(collect_field(&parse_upload(&service, "", file)["rows"], "x").len(), expected_count, "{file}");
    }
}
