//! Takes in the notes of the hooks, and answers them.

use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use training_api::supervision::{Evidence, Quantity};

use super::{Attempt, Held};
use crate::exception::{ChainedException, Exception};
use crate::notes::{Content, Note, answer_with_file};
use crate::stacks::Subject;
use crate::steps::Sheet;
use crate::tree::{Deed, Membership, Role, Training};
use crate::{Conduct, preload};

impl Attempt {
    pub(crate) fn take_note(
        &mut self,
        Note { pid, content }: Note,
        mut sender: UnixStream,
        conduct: &mut Conduct,
    ) {
        self.census.look_up(&mut self.tree, pid);
        let now = self.watch.now();
        let deed = match content {
            Content::Started => Deed::LoadedHooks,
            Content::SetVariable { name, value } => Deed::SetVariable { name, value },
            Content::IsWarmParent => Deed::BecameWarmParent,
            Content::WasPreloaded { stand_in } => Deed::WasPreloadedFor(stand_in),
            Content::Joining { rank, size } => Deed::BeganToJoin(Membership { rank, size }),
            Content::Joined { rank, size } => Deed::Joined(Membership { rank, size }),
            Content::CountsSteps => Deed::Reached(Training::ImportedPyTorch),
            Content::MadeOptimizer => Deed::Reached(Training::MadeOptimizer),
            Content::Stepped => Deed::Reached(Training::Stepped),
            Content::NotFinite { quantity, step } => {
                if self.note_divergence(pid, quantity, Some(step)) {
                    self.diverged.push(sender);
                }
                return;
            }
            Content::FiniteAgain { quantity } => {
                self.note_divergence(pid, quantity, None);
                return;
            }
            Content::WantsOwnPipe { inode } => return self.give_own_pipe(pid, inode, &sender),
            Content::Snapshots { is_on, trouble } => return self.hear_of_snapshots(pid, is_on, trouble),
            Content::Raised { exceptions } => {
                let exception = self.exception_of(pid, &exceptions);
                return self.causes.raised(&self.tree, pid, exception, now);
            }
            Content::Exiting { exit_code, exceptions } => {
                let exception = self.exception_of(pid, &exceptions);
                return self.causes.exiting(pid, exit_code.into(), exception, now);
            }
            Content::ShuttingDown => return self.causes.shutting_down(pid, now),
            Content::WaitsToExit => return self.causes.waits_to_exit(&self.tree, pid, now),
            Content::Forwarding { target, signal } => {
                if self.savers.as_ref().is_some_and(|it| it.is_repeated(&self.tree, pid, target, signal)) {
                    let _ = sender.write_all(b"had");
                }
                return;
            }
            Content::ChildEnded { child, exit_code, is_main_thread } => {
                self.census.forget(child);
                if self.take_end((child, Some(exit_code.into()))) || self.is_rank_or_seat(child) {
                    let is_saver = is_main_thread && self.savers.as_ref().is_some_and(|it| it.includes(pid));
                    self.held.push(Held { _connection: sender, is_saver });
                }
                return;
            }
            Content::StoodAside { hook, why } => {
                return self
                    .remarks
                    .push(format!("the hook for {hook:.40} stands aside, after {:.200?}", why));
            }
            Content::WantsStacks => {
                self.take_census(conduct);
                let watch = self.watch.clone();
                tokio::task::spawn_blocking(move || {
                    let stacks = Vec::from_iter(watch.sample().into_iter().map(|sample| sample.stack));
                    serde_json::to_writer(std::io::BufWriter::new(sender), &stacks)
                });
                return;
            }
            Content::WantsSteps => {
                self.watch.read_steps();
                let steps = self.watch.steps.lock().pod_steps();
                tokio::task::spawn_blocking(move || {
                    serde_json::to_writer(std::io::BufWriter::new(sender), &steps)
                });
                return;
            }
        };
        let (is_start, is_step) = (deed == Deed::LoadedHooks, deed == Deed::Reached(Training::Stepped));
        self.tree.did(pid, deed);
        self.review_tree(conduct);
        if is_start && self.args.in_place {
            let _ = sender.write_all(preload::answer(&self.tree, pid, &self.args).as_bytes());
        }
        if is_step {
            self.take_first_step(pid, &sender);
        }
    }

    fn give_own_pipe(&self, pid: i32, inode: u64, sender: &UnixStream) {
        if self.is_rank_or_seat(pid)
            && let Some(pipe) = self.output.split_off(inode, pid)
        {
            self.name_ranks_in_output();
            let _ = answer_with_file(sender, pipe.as_fd());
        }
    }

    fn take_first_step(&mut self, pid: i32, sender: &UnixStream) {
        match Sheet::give_to(sender) {
            Ok(sheet) => self.watch.steps.lock().add_sheet(pid, sheet),
            Err(error) => self.remarks.push(format!("the steps of a rank cannot be counted: {error}")),
        }
        self.watch.see_ranks(Subject::all_of(&self.tree));
        if self.tree.role(pid).is_some_and(|role| role.as_rank().is_some()) {
            self.watch.advance(Evidence::Steps);
        }
    }

    /// If the snapshot for a stop does not come, the program gets the signal that it would have had.
    fn hear_of_snapshots(&mut self, pid: i32, is_on: bool, trouble: Option<String>) {
        let is_awaited = self.savers.as_ref().is_some_and(|it| it.take_snapshot && it.includes(pid));
        if is_awaited && !is_on {
            self.signal_to_save();
            if let (Some(savers), Some(trouble)) = (&mut self.savers, &trouble) {
                savers.failure = Some(trouble.clone());
            }
        }
        self.snapshots.hear(pid, is_on, trouble);
    }

    /// Returns whether the process is a rank, since no other's numbers count.
    fn note_divergence(&self, pid: i32, quantity: Quantity, since_step: Option<u32>) -> bool {
        let Some(rank) = self.tree.role(pid).and_then(Role::as_rank) else { return false };
        self.watch.steps.lock().note_divergence(pid, rank.number, quantity, since_step);
        true
    }

    fn exception_of(&mut self, pid: i32, chain: &[ChainedException]) -> Option<Exception> {
        let exception = Exception::new(chain)?;
        self.savers.iter_mut().for_each(|savers| savers.raised(pid, &exception, self.args.hide_exceptions));
        Some(exception)
    }
}
