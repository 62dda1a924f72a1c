//! This process's socket and files in the folder, kept in step with the options and with the cards that it uses.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use crate::base::warn;
use crate::control::Listener;
use crate::pool::registry::cards;

#[derive(Default)]
pub struct Presence {
    pub listener: Option<Arc<Listener>>,
    folder: PathBuf,
    cards: Vec<&'static str>,
    has_warned: bool,
}

impl Presence {
    /// Listens in the folder that the options name, as a user of these cards.
    pub fn establish(&mut self, cards: &[&'static str]) {
        if let Err(error) = self.try_to_establish(cards)
            && !std::mem::replace(&mut self.has_warned, true)
        {
            warn(format_args!(
                "cannot use the folder {}: {error}. The program runs on, but other processes and `cudapool top` cannot \
                 reach it. CUDAPOOL_CONTROL_DIR names another folder",
                self.folder.display()
            ));
        }
    }

    fn try_to_establish(&mut self, cards: &[&'static str]) -> io::Result<()> {
        let folder = cards::folder();
        if folder != self.folder {
            self.withdraw();
            self.folder = folder;
        }
        let listener = match &self.listener {
            Some(listener) => listener,
            None => self.listener.insert(Listener::open(&self.folder)?.into()),
        };
        cards::note_own(Some(listener.peer.clone()));
        for card in cards {
            if !self.cards.contains(card) {
                listener.add_card(card)?;
                self.cards.push(card);
            }
        }
        Ok(())
    }

    /// Makes the files again if someone has removed them, and tries again if they could not be made.
    pub fn mend(&mut self, cards: &[&'static str]) {
        if self.listener.as_ref().is_some_and(|listener| !listener.has_files(self.cards.iter().copied())) {
            self.withdraw();
        }
        self.establish(cards);
    }

    pub fn withdraw(&mut self) {
        self.listener.take().inspect(|listener| listener.remove_files());
        self.cards.clear();
    }
}
