use super::*;

const DIALLED: &str = "site.example";

/// Feeds the pieces as the relay would. Gives whether all passed, and the bytes that were sent on.
fn feed_to<'a>(mut screen: Screen, pieces: impl IntoIterator<Item = &'a [u8]>) -> (bool, Vec<u8>) {
    let judge = |asked: Option<Host>| match asked {
        Some(host) if host.to_string() == DIALLED => Ok(()),
        _ => Err(Refusal::UnknownAddress),
    };
    let mut sent = Vec::new();
    (pieces.into_iter().all(|piece| screen.feed(piece, &mut sent, &judge).is_ok()), sent)
}

fn feed<'a>(port: u16, pieces: impl IntoIterator<Item = &'a [u8]>) -> (bool, Vec<u8>) {
    feed_to(Screen::new(port, None), pieces)
}

fn holds(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

fn prefixed(length_bytes: usize, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u64).to_be_bytes()[8 - length_bytes..], body].concat()
}

fn client_hello(name: Option<&str>, record_bytes: usize) -> Vec<u8> {
    let extension =
        |kind: u8, list: &[u8]| [vec![0, kind], prefixed(2, &prefixed(2, list))].concat();
    let server_name = |name: &str| extension(0, &[vec![0], prefixed(2, name.as_bytes())].concat());
    let signature_algorithms = extension(13, &[4, 3]);
    let extensions = [name.map(server_name).unwrap_or_default(), signature_algorithms].concat();
    let (version, random, session) = (vec![3, 3], vec![7; 32], prefixed(1, &[]));
    let (suites, compression) = (prefixed(2, &[0xc0, 0x2b]), prefixed(1, &[0]));
    let hello = [version, random, session, suites, compression, prefixed(2, &extensions)].concat();
    let message = [vec![1], prefixed(3, &hello)].concat();
    let record = |part| [vec![22, 3, 1], prefixed(2, part)].concat();
    message.chunks(record_bytes).flat_map(record).collect()
}

/// Greetings, and whether each may pass.
fn samples() -> Vec<(Vec<u8>, bool)> {
    let http = [
        ("GET / HTTP/1.1\r\nHost: site.example\r\n\r\n", true),
        ("\r\nPOST /a HTTP/1.1\nhost: SITE.example.:8080\n\nbody", true),
        ("GET http://site.example?q HTTP/1.1\r\nHost: site.example\r\n\r\n", true),
        ("OPTIONS * HTTP/1.0\r\n\r\n", true),
        ("GET / HTTP/1.1\r\nHost: other.example\r\n\r\n", false),
        ("GET / HTTP/1.1\r\nHost: site.example\r\nHOST: other.example\r\n\r\n", false),
        ("GET / HTTP/1.1\r\nHost: site.example:80@other.example\r\n\r\n", false),
        ("GET / HTTP/1.1\r\nHost: site.example\r\n .other.example\r\n\r\n", false),
        ("GET / HTTP/1.1\r\nHost : other.example\r\n\r\n", false),
        ("GET / HTTP/1.1\r\nHost: 11.0.0.2\r\n\r\n", false),
        (" GET\t/  http/1.1\r\nHost: other.example\r\n\r\n", false),
        ("GET http://other.example/ HTTP/1.1\r\nHost: site.example\r\n\r\n", false),
        ("GET http://other.example/\r\n\r\n", false),
        ("CONNECT other.example:443 HTTP/1.1\r\nHost: site.example\r\n\r\n", false),
        ("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", false),
        ("X1! / HTTP/1.1\r\nHost: other.example\r\n\r\n", false),
        ("PUT / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", false),
        ("PUT / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n", false),
        ("PUT / HTTP/1.1\r\nContent-Length: +1\r\n\r\n", false),
        ("PUT / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n", false),
        ("PUT / HTTP/1.1\r\nTransfer-Encoding: identity, chunked\r\n\r\n", false),
    ];
    let warning_alert = vec![21, 3, 1, 0, 2, 1, 90];
    let tls = [
        (client_hello(Some(DIALLED), 1000), true),
        (client_hello(Some("SITE.example"), 9), true),
        (client_hello(Some("other.example"), 1000), false),
        (client_hello(Some("other.example"), 9), false),
        (client_hello(None, 1000), false),
        ([warning_alert, client_hello(Some("other.example"), 1000)].concat(), false),
    ];
    http.map(|(text, passes)| (text.into(), passes)).into_iter().chain(tls).collect()
}

#[test]
fn a_greeting_passes_only_with_the_dialled_name_however_it_is_split() {
    for (bytes, passes) in samples() {
        for (port, size) in (1..=bytes.len()).flat_map(|size| [(443, size), (8080, size)]) {
            let (verdict, sent) = feed(port, bytes.chunks(size));
            let case = format!("{} in pieces of {size} to {port}", bytes.escape_ascii());
            assert_eq!(verdict, passes, "{case}");
            assert!(passes || !sent.contains(&b'\n'), "{case}");
        }
    }
}

#[test]
fn other_protocols_are_sent_on_at_once_except_to_web_ports() {
    let messages: [&[u8]; 6] = [
        b"SSH-2.0-x\r\n",
        b"EHLO me\r\n",
        b"*1\r\n$4\r\nPING\r\n",
        b"\0\0\0\x08",
        b"ping",
        b"\x16",
    ];
    for message in messages {
        assert_eq!(feed(2000, [message]).1, message);
        assert_eq!(feed(443, [message]).1, b"");
    }
}

#[test]
fn an_endless_greeting_is_refused() {
    for start in ["GET /", "GET / HTTP/1.1\r\nCookie: "] {
        let pieces = std::iter::once(start.as_bytes()).chain([&[b'a'; 4096][..]; 20]);
        assert!(!feed(8080, pieces).0);
    }
}

/// Requests that pass unchanged. A denied host in a body is only text.
const HONEST: [&str; 5] = [
    "GET / HTTP/1.1\r\nHost: site.example\r\n\r\n",
    "PUT / HTTP/1.1\r\nContent-Length: 0\r\n\r\n",
    "PUT / HTTP/1.1\r\nContent-Length: 36\r\n\r\nGET / HTTP/1.1\r\nHost: in.example\r\n\r\n",
    "PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n3\r\n0\r\n\r\na\r\n0123456789\r\n0\r\nA: b\r\n\r\n",
    "GET / HTTP/1.1\r\nUpgrade: websocket\r\n\r\n",
];
const LIE: &str = "GET / HTTP/1.1\r\nHost: other.example\r\n\r\n";

fn conversation(random: &mut fastrand::Rng) -> String {
    (0..random.usize(1..6)).filter_map(|_| random.choice(HONEST)).collect()
}

#[test]
fn every_request_of_a_connection_is_checked() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let (honest, size) = (conversation(&mut random), random.usize(1..100));
        assert_eq!(feed(80, honest.as_bytes().chunks(size)), (true, honest.clone().into()));
        let (passed, sent) = feed(80, format!("{honest}{LIE}").as_bytes().chunks(size));
        assert!(!passed && sent.starts_with(honest.as_bytes()), "{honest:?}");
        assert!(!holds(&sent, "other.example"), "{honest:?}");
    }
}

#[test]
fn a_websocket_passes_and_an_upgrade_to_http_2_is_dropped() {
    let frames = [HONEST[4].as_bytes(), b"\x81\x80mask", LIE.as_bytes()];
    assert_eq!(feed(80, frames), (true, frames.concat()));
    let upgrade = "GET / HTTP/1.1\r\nUpgrade: H2C\r\n\r\n".as_bytes();
    assert_eq!(feed(80, [upgrade, b"\x81\x80mask"]), (false, b"GET / HTTP/1.1\r\n\r\n".into()));
}

#[test]
fn requests_to_a_proxy_name_the_dialled_site() {
    let screen = || {
        let (origin, header) = (format!("http://{DIALLED}"), "Secret: s\r\n".into());
        Screen::new(80, Some(Forwarding { origin, header }))
    };
    let expected = "GET http://site.example/a?b HTTP/1.1\r\nSecret: s\r\n\r\n";
    for target in ["/a?b", "ftp://site.example:22/a?b"] {
        let request = format!("GET {target} HTTP/1.1\r\nUpgrade: websocket\r\n\r\n");
        assert_eq!(feed_to(screen(), [request.as_bytes()]), (true, expected.into()));
    }
    for bytes in
        [b"CONNECT site.example:22 HTTP/1.1\r\n\r\n".into(), client_hello(Some(DIALLED), 99)]
    {
        assert_eq!(feed_to(screen(), [&*bytes]), (false, Vec::new()));
    }
}

/// Whatever the damage, a split changes nothing, and what was sent on passes again as it is.
#[test]
fn fuzzed_streams_are_judged_the_same_whole_split_or_rewritten() {
    let (samples, mut random) = (samples(), fastrand::Rng::with_seed(1));
    for _ in 0..crate::fuzz_rounds() {
        let start = if random.bool() { conversation(&mut random) } else { String::new() };
        let mut bytes = [start.as_bytes(), &random.choice(&samples).unwrap().0].concat();
        for _ in 0..random.usize(1..4) {
            let (at, byte) =
                (random.usize(..bytes.len()), *random.choice(b"\r\n \t:;0f\0\x16").unwrap());
            match random.u8(..4) {
                0 => bytes[at] = random.u8(..),
                1 => bytes[at] = byte,
                2 => bytes.insert(at, byte),
                _ => drop(bytes.remove(at)),
            }
        }
        let port = *random.choice(&[80, 8080]).unwrap();
        let (whole, split) = (feed(port, [&*bytes]), feed(port, bytes.chunks(random.usize(1..20))));
        let case = format!("{} to {port}", bytes.escape_ascii());
        assert_eq!(whole.0, split.0, "{case}");
        assert!(split.1.starts_with(&whole.1), "{case}");
        assert_eq!(feed(port, [&*whole.1]), (true, whole.1), "{case}");
    }
}
