use reqwest::Url;

use super::*;
use crate::fuzz::damaged;

fn find_names(text: &str) -> String {
    Vec::from_iter(Repository::find_all(text).iter().map(Repository::to_string)).join(" ")
}

fn locate_name(url: &str) -> Option<String> {
    Repository::locate_url(&url.parse().ok()?).map(|repository| repository.to_string())
}

#[test]
fn every_url_form_names_its_repository() {
    for (text, expected) in [
        ("Clone https://github.com/Team/Tool.", "github.com/team/tool"),
        ("git clone git@github.com:team/tool.git /app", "github.com/team/tool"),
        ("[it](https://www.github.com/team/tool/tree/v1#readme)", "github.com/team/tool"),
        ("pip install git+https://github.com/team/tool.git@v1", "github.com/team/tool"),
        ("https://raw.githubusercontent.com/team/tool/main/a.sh", "github.com/team/tool"),
        ("https://github.com/team/tool/releases/download/${V}/a.tgz", "github.com/team/tool"),
        ("https://api.github.com/repos/team/tool/releases/latest", "github.com/team/tool"),
        ("https://gitlab.com/group/sub/tool/-/archive/v1/a.zip", "gitlab.com/group/sub/tool"),
        ("https://gitlab.com/api/v4/projects/team%2Ftool/releases", "gitlab.com/team/tool"),
        ("https://codeberg.org/api/v1/repos/team/tool/tags", "codeberg.org/team/tool"),
        ("https://git.kernel.org/pub/scm/git/git.git", "git.kernel.org/pub/scm/git/git"),
        ("https://hf.co/team/model-7b/resolve/main/a.bin", "huggingface.co/team/model-7b"),
        ("https://huggingface.co/api/datasets/team/set", "huggingface.co/datasets/team/set"),
        ("https://huggingface.co/gpt2/resolve/main/config.json", "huggingface.co/gpt2"),
        ("https://www.kaggle.com/datasets/team/set/data", "kaggle.com/datasets/team/set"),
    ] {
        assert_eq!(find_names(text), expected, "{text}");
    }
}

#[test]
fn site_pages_variables_and_other_hosts_name_no_repository() {
    for text in [
        "https://github.com/team",
        "https://github.com/search/advanced",
        "https://github.com/orgs/team/repositories",
        "https://github.com/$OWNER/tool https://github.com/team/tool-${SUFFIX}",
        "https://api.github.com/search/code",
        "https://gitlab.com/api/v4/search",
        "https://huggingface.co/docs/transformers https://huggingface.co/api/models",
        "https://web.archive.org/web/2020 https://team.github.io/tool/index.html",
        "https://example.org/team/tool.git https://notgithub.com/team/tool",
    ] {
        assert_eq!(find_names(text), "", "{text}");
    }
}

#[test]
fn a_bare_id_counts_only_where_the_text_mentions_the_hub() {
    let request = "Save team/model-7b to /app/model and/or out/run-1.json, with a 80/20 split";
    assert_eq!(find_names(request), "");
    let with_hub = format!("{request}. It is on Hugging Face.");
    assert_eq!(find_names(&with_hub), "huggingface.co/team/model-7b");
    assert_eq!(find_names("AutoModel.from_pretrained('gpt2')"), "huggingface.co/gpt2");
    assert_eq!(
        find_names("load_dataset(\"team/set\")"),
        "huggingface.co/datasets/team/set huggingface.co/team/set"
    );
}

#[test]
fn owner_and_name_exclude_the_hub_kind() {
    for (url, owner, name) in [
        ("github.com/Team/Tool.git", "team", "tool"),
        ("huggingface.co/datasets/team/set", "team", "set"),
        ("huggingface.co/datasets/imdb", "", "imdb"),
    ] {
        let repository = &Repository::find_all(url)[0];
        assert_eq!((repository.owner(), repository.name()), (owner, name));
    }
}

#[test]
fn an_ambiguous_path_belongs_to_no_repository() {
    let base = "https://github.com/team/tool";
    for path in ["", "/", ".git/info/refs?service=git-upload-pack", "/raw/main/a%20b.txt"] {
        assert_eq!(locate_name(&format!("{base}{path}")).unwrap(), "github.com/team/tool");
    }
    for path in [
        "/../other",
        "/%2e%2E/other",
        "/..%2Fother",
        "/%252e%252e/other",
        "/..%5cother",
        "/..;/other",
        "/..%20/other",
        "//other",
        "/%c0%ae%c0%ae/other",
        "%2f..%2fother",
    ] {
        assert_eq!(locate_name(&format!("{base}{path}")), None, "{path}");
    }
    assert_eq!(locate_name("https://github.com:8443/team/tool"), None);
}

#[test]
fn a_located_path_stays_in_its_repository_after_decoding_and_normalization() {
    let mut located_count = 0;
    for path in damaged("/team/tool/ab/cd/ef") {
        let url = format!("https://github.com/{}", path.trim_prefix('/'));
        if locate_name(&url).as_deref() != Some("github.com/team/tool") {
            continue;
        }
        located_count += 1;
        let decoded_once = percent_decode_str(&url).decode_utf8_lossy();
        let decoded_twice = percent_decode_str(&decoded_once).decode_utf8_lossy();
        let normalized = Url::parse(&decoded_twice).unwrap();
        let segments = Vec::from_iter(normalized.path_segments().unwrap().take(2));
        assert_eq!(segments, ["team", "tool"], "{url}");
    }
    assert!(located_count > 100);
}
