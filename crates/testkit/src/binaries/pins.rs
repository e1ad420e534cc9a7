//! The conda-forge packages that may be downloaded. All are for Linux on x86-64.

pub(super) const PLATFORM: &str = "linux-64";

/// One archive, and the programs to take from its `bin` folder.
pub(super) struct Package {
    pub(super) file: String,
    pub(super) sha256: &'static str,
    pub(super) programs: &'static [&'static str],
}

pub(super) struct Release {
    pub(super) version: &'static str,
    build: &'static str,
    server_sha256: &'static str,
    client_sha256: &'static str,
}

/// Newest first. The first is the default.
pub(super) const RELEASES: &[Release] = &[
    Release {
        version: "1.34.3",
        build: "h6950dcc_0",
        server_sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
        client_sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
    },
    Release {
        version: "1.33.4",
        build: "hc050d84_0",
        server_sha256: "a961963d4f91b4763933e3ca79fe67572a9a3a3826b1dfea4e159d0aca2f4cb9",
        client_sha256: "70e226ee1a834aa3d9d7010cdeebc5f51f52b0c370fb34e62a8ff1c8b4af32a1",
    },
    Release {
        version: "1.32.3",
        build: "h6d84b8b_0",
        server_sha256: "2eef4c59ad4505b7b42c3e5aff72bb62fffa1d1c58f8ed8c90a339ff5f58cf6d",
        client_sha256: "387729132844fb0c71fce73adeb1502a05d52b1ec94299d3794b7d842e96cc0c",
    },
    Release {
        version: "1.31.4",
        build: "h6d84b8b_0",
        server_sha256: "ff4ff75dcfa1b8642d89129c31eca5b10898364553d1e4a8815766a5e8a636f8",
        client_sha256: "88cc0f8eec6115f9139d5d30ebad3f3e1c67480bb327ace3e45e1853258b5a56",
    },
    Release {
        version: "1.30.3",
        build: "haa56f51_0",
        server_sha256: "f56586392571c56af013cdf364167ae8dc7d7ab93acc06bab90d5133f62a60f6",
        client_sha256: "88b0ac855600f255ae60a4c58a11ceee2258e520e3f9d2a90dead86ffe89f1a5",
    },
    Release {
        version: "1.29.4",
        build: "hca7a7c1_0",
        server_sha256: "5faca8d0481bde579f00d1fda0b4a97e0b33f36526a9ea1188a75a0fbfe381d3",
        client_sha256: "ca4a46621883ace084fc4ce3ccc36850f15f0e860b1e997f04aa88b3aeb664c9",
    },
];

impl Release {
    /// Takes `1.34`, `1.34.3` or `v1.34.3`.
    pub(super) fn find(version: &str) -> Option<&'static Self> {
        let version = version.strip_prefix('v').unwrap_or(version);
        let minor = |release: &Self| release.version.rsplit_once('.').map(|(minor, _)| minor);
        RELEASES.iter().find(|release| release.version == version || minor(release) == Some(version))
    }

    pub(super) fn server(&self) -> Package {
        let file = format!("kubernetes-server-{}-{}.conda", self.version, self.build);
        Package {
            file,
            sha256: self.server_sha256,
            programs: &["kube-apiserver", "kube-controller-manager", "kube-scheduler"],
        }
    }

    pub(super) fn client(&self) -> Package {
        let file = format!("kubernetes-client-{}-{}.conda", self.version, self.build);
        Package { file, sha256: self.client_sha256, programs: &["kubectl"] }
    }
}

pub(super) fn etcd() -> Package {
    Package {
        file: "etcd-3.4.16-ha8f183a_0.tar.bz2".into(),
        sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
        programs: &["etcd"],
    }
}
