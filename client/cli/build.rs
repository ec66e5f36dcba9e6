//! Agents start `cordon` at every step, so it has no library to load and no relocation to apply.
//! `cordon-full` looks up host names, for which it needs the host's own C library.

use std::path::PathBuf;

/// Cargo cannot give `crt-static` to one program, so the linker finds these scripts in place of
/// the shared libraries.
const STAND_INS: [(&str, &str); 3] = [
    ("libc.so", "GROUP(libc.a libgcc_eh.a libgcc.a)"),
    ("libgcc_s.so", "INPUT(libgcc_eh.a)"),
    ("libm.so", "INPUT(libm.a)"),
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    STAND_INS.iter().try_for_each(|(name, script)| std::fs::write(out.join(name), script))?;
    println!("cargo::rustc-link-arg-bins=-no-pie");
    for program in ["cordon", "cordon-docker"] {
        println!("cargo::rustc-link-arg-bin={program}=-static");
        println!("cargo::rustc-link-arg-bin={program}=-L{}", out.display());
    }
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
