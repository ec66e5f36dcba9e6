//! Language runtimes size themselves by the sandbox's limits.

use cordon_api::{ForkOptions, Sandbox, SandboxOptions};
use cordon_tests::sh;

use crate::create_sandbox;

const JAVA: &str = r#"public class Limits { public static void main(String[] arguments) {
    Runtime runtime = Runtime.getRuntime();
    System.out.println(runtime.availableProcessors() + " " + (runtime.maxMemory() >> 20));
} }"#;
const GO: &str = r#"package main
import "runtime"
func main() { println(runtime.NumCPU(), runtime.GOMAXPROCS(0)) }"#;
const NODE: &str = "console.log(os.availableParallelism(), os.cpus().length,
    process.constrainedMemory() >> 20, v8.getHeapStatistics().heap_size_limit / 2 ** 20 | 0)";

fn build_options(cpu_count: u32, memory_mib: u32) -> SandboxOptions {
    SandboxOptions {
        cpus: Some(cpu_count.into()),
        memory_bytes: Some(u64::from(memory_mib) << 20),
        ..SandboxOptions::default()
    }
}

async fn read_numbers<const COUNT: usize>(sandbox: &Sandbox, script: &str) -> [u32; COUNT] {
    let output = sh(sandbox, script).await;
    let numbers: Vec<_> = output.split(' ').map(|field| field.parse().expect(&output)).collect();
    numbers.try_into().expect(&output)
}

async fn assert_runtimes_see(sandbox: &Sandbox, cpu_count: u32, memory_mib: u32) {
    let [java_cpu_count, java_heap_mib] = read_numbers(sandbox, "java -cp / Limits").await;
    assert_eq!(java_cpu_count, cpu_count);
    assert!((memory_mib / 5..=memory_mib / 4).contains(&java_heap_mib), "{java_heap_mib}");

    assert_eq!(read_numbers(sandbox, "/limits 2>&1").await, [cpu_count, cpu_count]);

    let [parallelism, node_cpu_count, constrained_mib, node_heap_mib] =
        read_numbers(sandbox, &format!("node -e '{NODE}'")).await;
    assert_eq!([parallelism, node_cpu_count, constrained_mib], [cpu_count, cpu_count, memory_mib]);
    assert!(node_heap_mib < memory_mib, "{node_heap_mib}");
}

#[tokio::test]
async fn jvm_go_and_node_see_the_limits_of_a_sandbox_and_of_its_live_fork() {
    let parent = create_sandbox(&build_options(1, 512)).await;
    parent.write_file("/Limits.java", JAVA).await.unwrap();
    parent.write_file("/limits.go", GO).await.unwrap();
    sh(&parent, "cd / && javac Limits.java && go build -o limits limits.go").await;
    assert_runtimes_see(&parent, 1, 512).await;

    sh(&parent, "sleep 900 &").await;
    let options = ForkOptions { files_only: false, sandbox: build_options(2, 1024) };
    assert_runtimes_see(&parent.fork_one(&options).await.unwrap(), 2, 1024).await;
}
