//! A Maven repository for the closed network, and a project that builds from it. The artifacts are
//! Debian's, from the zoo image.

use std::process::Command;

use tempfile::TempDir;

use super::Sites;
use crate::{images_dir, scratch_dir, stdout_of};

pub const REPOSITORY_LOCATION: &str = "maven.example/maven2";
const PLUGINS: [&str; 3] =
    ["maven-compiler-plugin", "maven-resources-plugin", "maven-surefire-plugin"];

/// Dropping it deletes the files that the repository serves.
pub struct MavenRepository(TempDir);

impl MavenRepository {
    /// Serves it at [`REPOSITORY_LOCATION`]. It has no checksum files, so Maven also gets 404s.
    pub fn add_to(sites: &Sites) -> Self {
        let directory = scratch_dir();
        let mut tar = Command::new("tar");
        tar.arg("-xf").arg(images_dir().join("zoo.tar")).current_dir(&directory);
        // The repository's jars are relative links into `java` and `maven`.
        stdout_of(tar.args(["--wildcards", "*usr/share/maven*", "*usr/share/java/*"]));
        sites.add_directory(REPOSITORY_LOCATION, directory.path().join("usr/share/maven-repo"));
        Self(directory)
    }

    /// The `pom.xml` of a project with JUnit 4 tests, which fetches everything from this repository.
    pub fn render_pom(&self) -> String {
        let repository = format!("<id>central</id><url>https://{REPOSITORY_LOCATION}</url>");
        let plugins = String::from_iter(PLUGINS.map(|plugin| {
            let version = self.find_version(plugin);
            format!(
                "<plugin><artifactId>{plugin}</artifactId><version>{version}</version></plugin>"
            )
        }));
        format!(
            "<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>example</groupId><artifactId>answer</artifactId><version>1</version>
  <properties><maven.compiler.source>17</maven.compiler.source><maven.compiler.target>17</maven.compiler.target></properties>
  <repositories><repository>{repository}</repository></repositories>
  <pluginRepositories><pluginRepository>{repository}</pluginRepository></pluginRepositories>
  <dependencies><dependency>
    <groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version><scope>test</scope>
  </dependency></dependencies>
  <build><plugins>{plugins}</plugins></build>
</project>
"
        )
    }

    /// Debian's other versions of a plugin only relocate to the one that has a jar.
    fn find_version(&self, plugin: &str) -> String {
        let directory =
            self.0.path().join("usr/share/maven-repo/org/apache/maven/plugins").join(plugin);
        let entries = directory.read_dir().expect("the zoo image has Maven; run `make test`");
        let mut versions = entries.flatten().flat_map(|entry| entry.file_name().into_string());
        let has_jar =
            |version: &String| directory.join(format!("{version}/{plugin}-{version}.jar")).exists();
        versions.find(has_jar).expect(plugin)
    }
}
