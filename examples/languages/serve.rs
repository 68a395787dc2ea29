//! serve.c in Rust, with no crates.
mod embedbag;

use embedbag::*;
use std::ffi::{CStr, CString};
use std::io::{stdin, BufRead};
use std::mem::zeroed;
use std::ptr::{null, null_mut};

const USAGE: &str = "usage: serve_rust [FOLDER]\nFollows FOLDER (live), and answers each line 'HOUR AD' of its input.";

unsafe fn serve(context: *mut Context, folder: CString) {
    let check = |code| assert!(code == 0, "{:?}", CStr::from_ptr(embedbag_message(context)));
    let (mut model, mut ads) = (null_mut(), 0);
    check(embedbag_follow(context, folder.as_ptr(), null(), &mut model));
    check(embedbag_find_table(context, model, b"ads\0".as_ptr().cast(), &mut ads));

    for line in stdin().lock().lines() {
        let ids: Vec<i64> = line.unwrap().split_whitespace().map(|id| id.parse().unwrap()).collect();
        let mut progress: Progress = zeroed();
        check(embedbag_catch_up(context, model, &mut progress));
        if progress.problem != 0 && progress.is_news != 0 {
            eprintln!("{}", CStr::from_ptr(progress.message).to_string_lossy());
        }

        let batch = Batch { ids: ids.as_ptr(), id_count: ids.len() as i64, bag_length: 1, ..zeroed() };
        let (mut pin, mut info, mut dense) = (null_mut(), zeroed(), zeroed());
        let (mut row, mut best, mut scores) = ([0.0; 12], [0; 3], [0.0; 3]);
        check(embedbag_pin(context, model, &mut pin));
        check(embedbag_describe(context, pin, &mut info));
        check(embedbag_lookup(context, pin, &batch, row.as_mut_ptr(), 12));
        let ad = row[4..].as_ptr();
        check(embedbag_top_k(context, pin, ads, ad, 8, 3, null(), best.as_mut_ptr(), 3, scores.as_mut_ptr(), 3));
        check(embedbag_find_tensor(context, pin, b"dense\0".as_ptr().cast(), &mut dense));
        assert!(CStr::from_ptr(dense.dtype).to_bytes() == b"F32" && dense.byte_count == 48);
        let weights = std::slice::from_raw_parts(dense.data as *const f32, 12);
        let logit: f64 = row.iter().zip(weights).map(|(&x, &w)| x as f64 * w as f64).sum();
        embedbag_close(pin);

        println!("{} {} {:.12} {} {} {}", info.sequence, info.version, logit, best[0], best[1], best[2]);
    }
    embedbag_close(model);
}

fn main() {
    let folder = std::env::args().nth(1).unwrap_or_else(|| "live".to_string());
    if folder == "--help" || folder == "-h" {
        return println!("{}", USAGE);
    }
    if folder.starts_with('-') || std::env::args().len() > 2 {
        eprintln!("{}", USAGE);
        std::process::exit(1);
    }
    let mut context = null_mut();
    unsafe {
        assert_eq!(embedbag_context_create(1, &mut context), 0);
        serve(context, CString::new(folder).unwrap());
        embedbag_context_destroy(context);
    }
}
