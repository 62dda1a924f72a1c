use std::io::{Cursor, Write, repeat};

use flate2::{Compression, write::GzEncoder};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const SAMPLE: &str = include_str!("../../tests/data/version-1.csv");
const HEADER: &str = "Thread,Time,Action,Pointer,Size,Stream\n";

/// Everything that each row says, apart from its line.
fn read(bytes: impl Into<Vec<u8>>) -> Result<(Vec<String>, Tail)> {
    let mut rows = Vec::new();
    let tail = Trace::from_reader(Cursor::new(bytes.into()))?.for_each(|row| {
        let Row { thread, action, pointer, size, stream, device, kind, held, .. } = row;
        let labels = (row.time().ok(), row.name(), row.scope(), row.stack());
        rows.push(format!("{:?}", (thread, action, pointer, size, stream, device, kind, held, labels)));
        Ok(())
    })?;
    Ok((rows, tail))
}

fn refusal(text: impl Into<Vec<u8>>) -> String {
    format!("{:#}", read(text).unwrap_err())
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_trace_reads_the_same_however_it_was_kept() {
    let clean = read(SAMPLE).unwrap();
    assert_eq!((clean.0.len(), clean.1), (18, Tail::Whole));
    let (header, rows) = SAMPLE.split_once('\n').unwrap();
    let each_line = |change: fn(&str) -> String| SAMPLE.lines().map(|line| change(line) + "\n").collect::<String>();
    let forms: [(&str, Vec<u8>); 11] = [
        ("titles", format!("Run 7; \"final\n\nrecorded on,Tuesday\n{SAMPLE}").into()),
        ("CRLF", SAMPLE.replace('\n', "\r\n").into()),
        ("BOM", format!("\u{feff}{SAMPLE}").into()),
        ("UTF-16", format!("\u{feff}{SAMPLE}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("blank lines", format!("\n{}", SAMPLE.replace('\n', "\n \n,,,\n")).into()),
        ("upper case", format!("{}\n{rows}", header.to_uppercase()).into()),
        ("spaces", format!("{}\n{rows}", header.replace(',', " , ")).into()),
        ("extra columns", each_line(|line| format!("note,{line},")).into()),
        ("reordered", each_line(|line| line.split_once(',').map(|(a, b)| format!("{b},{a}")).unwrap()).into()),
        ("gzip", gzip(SAMPLE)),
        ("gzip in two members", [gzip(&SAMPLE[..100]), gzip(&SAMPLE[100..])].concat()),
    ];
    for (form, bytes) in forms {
        assert_eq!(read(bytes).unwrap(), clean, "{form}");
    }
    let plain = format!("{HEADER}7,10:00:00.5,allocate,0x10,256,0\n");
    for separator in [";", "\t"] {
        assert_eq!(read(plain.replace(',', separator)).unwrap(), read(&*plain).unwrap());
    }
}

#[test]
fn fields_have_their_values() {
    let (rows, _) = read(SAMPLE).unwrap();
    let expected = concat!(
        "([52, 49, 48, 50], Allocate, 139637989310464, 2097152, 2, 0, Device, Some(16777216), ",
        r#"(Some(Some(86399999900)), "=SUM(A1:A9)", "model/forward", "forward<float, 2> < step < main"))"#
    );
    assert_eq!(rows[3], expected);
    assert!(rows[2].contains(r#""say \"hi\", twice""#), "{}", rows[2]);
    assert!(rows[5].contains("Failure, 0, 107374182400,"), "{}", rows[5]);
}

#[test]
fn a_bad_row_is_named_by_its_line_and_cause() {
    for (row, cause) in [
        ("1,0:0:0,allocate,1.40076E+14,256,0", "Pointer \"1.40076E+14\" is not a hexadecimal address"),
        ("1,0:0:0,allocate,140076000000000,256,0", "a spreadsheet may have rewritten it"),
        ("1,0:0:0,allocate,0x10,2.05E+08,0", "Size \"2.05E+08\" is not a whole number of bytes; a spreadsheet"),
        ("1,0:0:0,allocate,0x10,-1,0", "Size \"-1\""),
        ("1,0:0:0,allocate,0x10,18446744073709551616,0", "Size"),
        ("1,0:0:0,allocate,0x10,256,main", "Stream \"main\""),
        ("1,0:0:0,allocate,(nil),256,0", "null Pointer"),
        ("1,0:0:0,resize,0x10,256,0", "Action \"resize\" is not one of"),
        ("1,0:0:0,allocate,0x10,1,024,0", "7 fields and the header 6"),
        ("1,0:0:0,allocate,0x10", "4 fields and the header 6"),
        ("1,0:0:0,allocate,0x10,256,\"0", "quote"),
        (HEADER.trim_end(), "a second header"),
    ] {
        let text = format!("{HEADER}\n1,0:0:0,free,0x20,1,0\n{row}\n1,0:0:0,free,0x10,256,0\n");
        for text in [text.replace('\n', "\r\n"), text] {
            let message = refusal(text);
            assert!(message.starts_with("line 4: ") && message.contains(cause), "{row}: {message}");
        }
    }
    assert!(refusal("Action,Pointer,Size,Device\nfree,0x1,1,64\n").contains("from 0 to 63"));
}

#[test]
fn a_wrong_file_is_refused_at_its_first_line() {
    assert_eq!(refusal(""), "the file is empty");
    assert_eq!(refusal("\u{feff}\r\n"), "the file is empty");
    assert!(refusal("name,age\nx,1\n").starts_with("line 1: not a trace's header: it has no Action column"));
    assert!(refusal("title\nAction,Pointer\n").starts_with("line 2: not a trace's header: it has no Size column"));
    assert!(refusal(format!("1,0:0:0,allocate,0x10,256,0\n{HEADER}")).starts_with("line 1: not a trace's header"));
    assert!(refusal("title\n".repeat(11) + HEADER).starts_with("line 1: not a trace's header"));
    assert!(refusal("Action,Pointer,Size,size\n").contains("two columns are named Size"));
    assert!(refusal(SAMPLE.replace('\n', "\r")).contains("carriage return"));
}

#[test]
fn an_archive_is_refused_as_such() {
    let tar = format!("{:\0<512}{SAMPLE}{:\0<1024}", "trace.csv", "");
    let zip = b"PK\x03\x04\x14\0\r\x08\n".to_vec();
    for archive in [gzip(&tar), tar.into(), zip] {
        assert!(refusal(archive).contains("unpack"));
    }
}

#[test]
fn an_endless_line_is_refused() {
    let trace = Trace::from_reader(HEADER.as_bytes().chain(repeat(b'x'))).unwrap();
    assert_eq!(trace.for_each(|_| Ok(())).unwrap_err().to_string(), "line 2 is longer than the limit of 1 MiB");
}

#[test]
fn a_trace_cut_anywhere_opens_up_to_its_last_whole_row() {
    let (all, _) = read(SAMPLE).unwrap();
    for end in SAMPLE.find('\n').unwrap() + 1..SAMPLE.len() {
        let cut = &SAMPLE.as_bytes()[..end];
        let whole = cut.iter().filter(|&&byte| byte == b'\n').count() - 1;
        let (rows, tail) = read(cut).unwrap();
        assert_eq!(rows[..whole], all[..whole]);
        assert_eq!(tail == Tail::Whole, cut.ends_with(b"\n"));
        assert_eq!(rows.len(), whole + usize::from(matches!(tail, Tail::Unterminated(_))));
    }
    let packed = gzip(SAMPLE);
    for end in packed.len() / 2..packed.len() {
        let (rows, tail) = read(&packed[..end]).unwrap();
        assert!(!rows.is_empty() && all.starts_with(&rows));
        assert_eq!(tail, Tail::Cut(rows.len() as u64 + 2));
    }
}

#[test]
fn damaged_gzip_is_an_error() {
    let mut packed = gzip(SAMPLE);
    let checksum = packed.len() - 8;
    packed[checksum] ^= 1;
    assert!(refusal(packed).contains("checksum"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn damage_spares_the_rows_before_it_or_names_a_line(at in 0..SAMPLE.len(), junk in "[,\"\r\n'0-9x.é-]{1,4}") {
        let mut bytes = SAMPLE.as_bytes().to_vec();
        let intact = bytes[..at].iter().filter(|&&byte| byte == b'\n').count().saturating_sub(1);
        bytes.splice(at..=at, junk.bytes());
        match read(bytes) {
            Ok((rows, _)) => prop_assert_eq!(&rows[..intact], &read(SAMPLE).unwrap().0[..intact]),
            Err(error) => prop_assert!(error.to_string().starts_with("line "), "{error:#}"),
        }
    }
}
