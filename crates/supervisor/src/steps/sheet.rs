//! The memory in which a rank's hooks write down its steps. `steps/sheet.py` describes the layout.
//!
//! We make it and hand it to the rank, so it outlasts the rank and can be read whatever user that runs as. The program
//! could write anything into it, so every number is converted with saturation.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::time::{ClockId, clock_gettime};
use training_api::supervision::StepPhase;

const HEADER_LENGTH: usize = 16;
const RECORD_LENGTH: usize = 12;
const RECORDS: usize = 1024;
const LENGTH: usize = HEADER_LENGTH + RECORDS * RECORD_LENGTH;

/// Times are seconds of the [`monotonic`] clock.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Header {
    pub(super) count: u32,
    /// Absent while the rank runs the program's own code.
    pub(super) phase: Option<StepPhase>,
    pub(super) origin: Option<u32>,
    pub(super) total: Option<u32>,
    pub(super) first_step_at: f64,
    pub(super) last_step_at: f64,
    pub(super) loaded_file_at: Option<f64>,
    /// The step of the last save, and when that was finished.
    pub(super) saved: Option<(u32, f64)>,
    pub(super) saving_seconds: f64,
    /// Leaves out the first step, whose start is not known.
    pub(super) unsaved_seconds: f64,
    pub(super) is_pipeline_stage: bool,
}

pub(super) type PhaseSeconds = [f64; StepPhase::ALL.len()];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Record {
    pub(super) step: u32,
    /// Without saves.
    pub(super) seconds: Option<f64>,
    pub(super) loss: f64,
    pub(super) phases: Option<PhaseSeconds>,
}

pub(super) fn monotonic() -> f64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as f64 + now.tv_nsec as f64 / 1e9
}

fn known(number: f64) -> Option<f64> {
    number.is_finite().then_some(number)
}

#[derive(Debug)]
pub(crate) struct Sheet(File);

impl Sheet {
    /// Makes one, and sends it as the answer to a note.
    pub(crate) fn give_to(rank: &UnixStream) -> io::Result<Sheet> {
        let file =
            File::from(memfd_create("training-steps", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        file.set_len(8 * LENGTH as u64)?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW)?;
        crate::notes::answer_with_file(rank, file.as_fd())?;
        Ok(Sheet(file))
    }

    fn cells(&self, start: usize, length: usize) -> Vec<f64> {
        let mut bytes = vec![[0; 8]; length];
        // The size is sealed, so the read cannot come up short.
        let _ = self.0.read_exact_at(bytes.as_flattened_mut(), 8 * start as u64);
        bytes.into_iter().map(f64::from_ne_bytes).collect()
    }

    pub(super) fn header(&self) -> Header {
        let mut cells = self.cells(0, HEADER_LENGTH).into_iter();
        let mut next = || cells.next().unwrap_or_default();
        Header {
            count: next() as u32,
            phase: StepPhase::ALL.get(next() as usize).copied(),
            origin: known(next()).map(|step| step as u32),
            total: known(next()).map(|step| step as u32),
            first_step_at: next(),
            last_step_at: next(),
            loaded_file_at: known(next()),
            saved: known(next()).map(|step| step as u32).zip(Some(next())),
            saving_seconds: next(),
            unsaved_seconds: next() - next(),
            is_pipeline_stage: next() != 0.0,
        }
    }

    /// The records up to the one numbered `count`, oldest first, as far as the rank has not written over them.
    pub(super) fn records(&self, count: u32) -> Vec<Record> {
        let cells = self.cells(HEADER_LENGTH, RECORDS * RECORD_LENGTH);
        let (ring, _) = cells.as_chunks::<RECORD_LENGTH>();
        let record = |wanted: u32| {
            let [number, step, seconds, loss, phases @ ..] = ring[wanted as usize % RECORDS];
            let phases = phases.iter().all(|seconds| (0.0..1e9).contains(seconds)).then_some(phases);
            (number == f64::from(wanted)).then_some(Record {
                step: step as u32,
                seconds: known(seconds),
                loss,
                phases,
            })
        };
        let mut records = Vec::from_iter((1..=count).rev().take(RECORDS).map_while(record));
        records.reverse();
        records
    }
}
