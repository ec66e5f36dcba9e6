//! Each form of image arrives whole, and a damaged or hostile one does no harm.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::process;

use cordon_api::ErrorKind;
use cordon_tests::{BASE, client, scratch_dir, sh, stdout_of};
use rustix::fs::XattrFlags;
use serde_json::json;

use crate::formats::*;
use crate::support::*;

#[tokio::test]
async fn an_oci_layout_brings_all_its_images_as_a_directory_or_a_tar_file() {
    let (layout, scratch) = (Layout::new(), scratch_dir());
    let archive = scratch.path().join("layout.tar");
    for form in ["in-tar", "in-directory"] {
        let own = |which, compress| layer(&[&format!("own={form} {which}")], compress);
        let shared = layer(&["shared=both"], gzip);
        let first = layout.image(&[shared.clone(), own(1, zstd as Compress)], json!({}));
        let second = layout.image(&[shared, own(2, plain)], json!({}));
        let names = [format!("{form}/first"), format!("{form}/second:v2")];
        let mut source = layout.list(&[(&names[0], &first), (&names[1], &second)]);
        if form == "in-tar" {
            stdout_of(
                process::Command::new("tar").current_dir(source).arg("cf").arg(&archive).arg("."),
            );
            source = &archive;
        }

        assert_refused(source, Some("one-name"), "holds 2 images").await;
        assert_eq!(imported(source, None).await.len(), 2);
        for (name, which) in names.iter().zip(1..) {
            assert_eq!(read(name, "/own").await, format!("{form} {which}"));
            assert_eq!(read(name, "/shared").await, "both");
        }
    }
}

#[tokio::test]
async fn a_multi_platform_index_gives_the_image_for_this_host() {
    let layout = Layout::new();
    let variant = |architecture: &str| {
        let image = layout.image(&[layer(&[&format!("for={architecture}")], gzip)], json!({}));
        with(&image, "platform", json!({"os": "linux", "architecture": architecture}))
    };
    let foreign = layout.blob("index.v1+json", &index(vec![variant("s390x")]));
    assert_refused(layout.list(&[("platforms", &foreign)]), None, "is for linux/s390x").await;

    let newer = json!({"os": "linux", "architecture": ARCHITECTURE, "variant": "v9"});
    let newer = with(&variant("newer processors"), "platform", newer);
    let all = index(vec![variant("s390x"), newer, variant(ARCHITECTURE)]);
    imported(layout.list(&[("platforms", &layout.blob("index.v1+json", &all))]), None).await;
    assert_eq!(read("platforms", "/for").await, ARCHITECTURE);
}

#[tokio::test]
async fn a_docker_archive_brings_each_tag_whether_compressed_or_not() {
    let scratch = scratch_dir();
    for (form, compress) in [("gzip", gzip as Compress), ("plain", plain)] {
        let tags = [1, 2].map(|tag| format!("saved-{form}:{tag}"));
        let path = scratch.path().join(form);
        let archive = docker_archive(&tar_of(&[&format!("saved={form}")]), &tags);
        fs::write(&path, compress(&archive)).unwrap();
        imported(&path, None).await;
        for tag in tags {
            assert_eq!(read(&tag, "/saved").await, form);
        }
    }
}

#[tokio::test]
async fn a_root_file_system_is_the_same_layer_however_it_is_compressed() {
    let tar = tar_of(&["etc/", "etc/motd=rootfs"]);
    let scratch = scratch_dir();
    for (file, name, bytes) in [
        ("Root-1.tar", "root-1", plain(&tar)),
        ("root-2.tar.gz", "root-2", [gzip(&tar[..700]), gzip(&tar[700..])].concat()),
        ("root-3.tar.zst", "root-3", zstd(&tar)),
    ] {
        let path = scratch.path().join(file);
        fs::write(&path, bytes).unwrap();
        assert_eq!(imported(&path, None).await[0].layers, [digest_of(&tar)]);
        assert_eq!(read(name, "/etc/motd").await, "rootfs");
    }
}

#[tokio::test]
async fn a_directory_keeps_its_owners_modes_links_and_attributes() {
    let root = scratch_dir();
    let at = |name: &str| root.path().join("kept").join(name);
    let long = "n".repeat(150);
    fs::create_dir(at("")).unwrap();
    fs::write(at("file"), "content").unwrap();
    chown(at("file"), Some(1234), Some(5678)).unwrap();
    fs::set_permissions(at("file"), fs::Permissions::from_mode(0o4755)).unwrap();
    rustix::fs::setxattr(at("file"), "user.note", b"a\nb", XattrFlags::empty()).unwrap();
    fs::hard_link(at("file"), at(&long)).unwrap();
    symlink(".//file", at("short")).unwrap();
    symlink(&long, at("long")).unwrap();
    let layers = imported(root.path(), Some("directory")).await.remove(0).layers;
    assert_eq!(imported(root.path(), Some("directory")).await[0].layers, layers);

    let layout = Layout::new();
    let image = layout.image(&[base_layer().await, (layers[0], Vec::new())], json!({}));
    imported(layout.list(&[("directory-on-base", &image)]), None).await;
    let sandbox = start("directory-on-base").await;
    assert_eq!(sh(&sandbox, "stat -c '%u:%g %a %h' /kept/file").await, "1234:5678 4755 2");
    assert_eq!(sh(&sandbox, "readlink /kept/short; cat /kept/long").await, ".//file\ncontent");
    let attribute = r#"python3 -c 'import os; print(os.getxattr("/kept/file", "user.note"))'"#;
    assert_eq!(sh(&sandbox, attribute).await, r"b'a\nb'");
}

#[tokio::test]
async fn a_saved_image_comes_back_with_its_files_and_its_whole_command() {
    let (layout, defaults) = (Layout::new(), json!({"Entrypoint": ["/serve"], "Cmd": ["--now"]}));
    let image = layout.image(&[layer(&["file=saved"], gzip)], defaults);
    let source = layout.list(&[("to-save", &image)]);
    let before = imported(source, None).await.remove(0);
    images().save("to-save", &source.join("saved.tar")).await.unwrap();
    let after = imported(&source.join("saved.tar"), Some("loaded")).await.remove(0);
    assert_eq!((after.config, read("loaded", "/file").await), (before.config, "saved".into()));
}

#[tokio::test]
async fn whiteouts_and_opaque_directories_hide_only_lower_layers() {
    let lower = ["t/", "t/gone=", "t/kept=", "t/tree/", "t/tree/a=", "t/opaque/", "t/opaque/old="];
    let upper = ["t/.wh.gone=", "t/.wh.tree=", "t/opaque/new=", "t/opaque/.wh..wh..opq="];
    let layout = Layout::new();
    let layers = [base_layer().await, layer(&lower, gzip), layer(&upper, gzip)];
    let [before, after] = [2, 3].map(|count| layout.image(&layers[..count], json!({})));
    imported(layout.list(&[("whiteout:before", &before), ("whiteout:after", &after)]), None).await;
    for (image, files) in [
        ("whiteout:before", "gone kept opaque opaque/old tree tree/a"),
        ("whiteout:after", "kept opaque opaque/new"),
    ] {
        assert_eq!(sh(&start(image).await, r"find /t -printf '%P\n' | sort | xargs").await, files);
    }
}

#[tokio::test]
async fn a_layer_that_comes_twice_takes_effect_both_times() {
    let (first, second) = (layer(&["twice=first"], gzip), layer(&["twice=second"], gzip));
    let layout = Layout::new();
    let image = layout.image(&[first.clone(), second, first], json!({}));
    imported(layout.list(&[("repeated", &image)]), None).await;
    assert_eq!(read("repeated", "/twice").await, "first");
}

#[tokio::test]
async fn commands_take_their_defaults_from_the_image() {
    let layout = Layout::new();
    let defaults = json!({"Env": ["GREETING=a=b"], "WorkingDir": "/usr/share", "User": "nobody"});
    let image = layout.image(&[base_layer().await], defaults);
    imported(layout.list(&[("latest", &image)]), Some("with-defaults")).await;
    let script = "echo $GREETING $PWD $(id -un)";
    assert_eq!(sh(&start("with-defaults").await, script).await, "a=b /usr/share nobody");
    assert_eq!(sh(&start(BASE).await, script).await, "/ root");
}

#[tokio::test]
async fn no_entry_can_reach_outside_its_layer() {
    let (outside, scratch) = (scratch_dir(), scratch_dir());
    let (canary, path) = (outside.path().join("canary"), scratch.path().join("layer.tar"));
    fs::write(&canary, "alive").unwrap();
    let (to, up) = (outside.path().display(), "../".repeat(12));
    for attempt in [
        format!("{up}{to}/canary=dead"),
        format!("{to}/canary=dead"),
        format!("link->{to} link/canary=dead"),
        format!("link->{up}{to} link/planted="),
        format!("link->{to} link/.wh.canary="),
        format!("link->{to}/canary link=dead"),
        format!("link=>{to}/canary"),
        format!("link=>{up}{to}/canary"),
        format!("way->{to} link=>way/canary"),
    ] {
        let entries: Vec<_> = attempt.split(' ').chain(["control=inside"]).collect();
        fs::write(&path, tar_of(&entries)).unwrap();
        // The entry may be refused, or kept within the layer.
        match images().import(&path, Some("hostile")).await {
            Ok(_) => assert_eq!(read("hostile", "/control").await, "inside"),
            Err(error) => assert_eq!(error.kind, ErrorKind::BadRequest, "{attempt}: {error}"),
        }
        assert_eq!(fs::read_to_string(&canary).unwrap(), "alive", "{attempt}");
        assert_eq!(canary.metadata().unwrap().nlink(), 1, "{attempt}");
        assert_eq!(fs::read_dir(&outside).unwrap().count(), 1, "{attempt}");
    }
    fs::write(&path, tar_of(&["control=inside", "link=>control"])).unwrap();
    imported(&path, Some("harmless")).await;
    assert_eq!(read("harmless", "/link").await, "inside");
}

#[tokio::test]
async fn content_that_does_not_match_its_digest_makes_no_image() {
    let layout = Layout::new();
    let (sound, swapped) = (layer(&["file=sound"], gzip), layer(&["file=swapped"], gzip));
    let image = layout.image(std::slice::from_ref(&sound), json!({}));
    for path in [blob_path(digest_of(&sound.1)), blob_path(image["digest"].as_str().unwrap())] {
        layout.write(&path, &swapped.1);
        let reason = format!("{path}: its content does not match its digest");
        assert_refused(layout.list(&[("corrupt", &image)]), None, &reason).await;
    }
    assert!(client().layer(swapped.0).await.unwrap().is_none());

    let mislabelled = layout.image(&[(sound.0, swapped.1)], json!({}));
    assert_refused(layout.list(&[("corrupt", &mislabelled)]), None, "match its diff id").await;
    assert_eq!(client().image("corrupt").await.unwrap_err().kind, ErrorKind::ImageNotFound);

    imported(layout.list(&[("corrupt", &layout.image(&[sound], json!({})))]), None).await;
    assert_eq!(read("corrupt", "/file").await, "sound");
}

#[tokio::test]
async fn a_source_that_is_no_whole_image_is_refused_in_one_line() {
    let scratch = scratch_dir();
    let path = scratch.path().join("source.tar");
    assert_refused(&path, None, "source.tar: No such file").await;
    for junk in [&b""[..], b"FROM debian\n", &[b'x'; 4096]] {
        fs::write(&path, junk).unwrap();
        assert_refused(&path, None, "is not a tar file").await;
    }

    let tar = tar_of(&["etc/", &format!("etc/motd={}", "long ".repeat(1000))]);
    let compressed = gzip(&tar);
    for cut_short in [&tar[..3000], &compressed[..compressed.len() - 4]] {
        fs::write(&path, cut_short).unwrap();
        assert_refused(&path, Some("cut-short"), "cannot import").await;
    }
    assert_eq!(client().image("cut-short").await.unwrap_err().kind, ErrorKind::ImageNotFound);
}
