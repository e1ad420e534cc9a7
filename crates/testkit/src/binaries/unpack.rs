use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::pins::Package;

/// Writes the package's programs into `folder`. Paths from the archive are compared, never followed.
pub(super) fn unpack(archive: File, package: &Package, folder: &Path) -> io::Result<()> {
    let archive = BufReader::new(archive);
    match package.file.strip_suffix(".conda") {
        Some(stem) => {
            let mut zip = zip::ZipArchive::new(archive)?;
            take_programs(zstd::Decoder::new(zip.by_name(&format!("pkg-{stem}.tar.zst"))?)?, package, folder)
        }
        None => take_programs(bzip2::bufread::BzDecoder::new(archive), package, folder),
    }
}

fn take_programs(tar: impl Read, package: &Package, folder: &Path) -> io::Result<()> {
    let mut missing = package.programs.to_vec();
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        let path = entry.path()?;
        let Some(found) = missing.iter().position(|program| path == Path::new("bin").join(program)) else { continue };
        let mut program =
            File::options().write(true).create_new(true).mode(0o755).open(folder.join(missing.remove(found)))?;
        io::copy(&mut entry, &mut program)?;
        program.sync_all()?;
        if missing.is_empty() {
            return Ok(());
        }
    }
    Err(io::Error::other(format!("it lacks {}", missing.join(" and "))))
}
