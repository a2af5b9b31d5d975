//! A file reader that uses positional I/O, so that parallel column readers do not share a file cursor.

pub(super) struct PositionalFileReader(std::sync::Arc<std::fs::File>, u64);

impl PositionalFileReader {
    pub fn open_file(path: &std::path::Path) -> std::io::Result<Self> {
        Ok(Self(std::fs::File::open(path)?.into(), 0))
    }
}

impl std::io::Read for PositionalFileReader {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count = std::os::unix::fs::FileExt::read_at(&*self.0, buffer, self.1)?;
        self.1 += count as u64;
        Ok(count)
    }
}

impl parquet::file::reader::Length for PositionalFileReader {
    fn len(&self) -> u64 {
        self.0.metadata().map_or(0, |metadata| metadata.len())
    }
}

impl parquet::file::reader::ChunkReader for PositionalFileReader {
    type T = std::io::BufReader<Self>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(std::io::BufReader::new(Self(self.0.clone(), start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<bytes::Bytes> {
        let mut bytes = Vec::new();
        std::io::Read::read_to_end(&mut std::io::Read::take(Self(self.0.clone(), start), length as u64), &mut bytes)?;
        if bytes.len() == length {
            Ok(bytes.into())
        } else {
            Err(parquet::errors::ParquetError::EOF("the file ends early".into()))
        }
    }
}
