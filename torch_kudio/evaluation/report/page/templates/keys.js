// The keys act on the player that sounds, wherever the focus is, except while text is typed.

let focusCameByTab = false;

// The share of its card that is in view, from 0 to 1. A card that fills the window counts as whole.
function shareInView(player) {
  const { top, bottom, height } = player.card.getBoundingClientRect();
  return Math.max(Math.min(bottom, innerHeight) - Math.max(top, 0), 0) / Math.min(height, innerHeight);
}

// If none sounds: the player that was used last while it is mostly in view, or else the one that is most in view.
function playerAtHand() {
  if (lastUsed !== null && (lastUsed.isPlaying || shareInView(lastUsed) > 0.5)) {
    return lastUsed;
  }
  const inView = [...players.values()].filter((player) => shareInView(player) > 0);
  return inView.sort((a, b) => shareInView(b) - shareInView(a))[0] ?? null;
}

// Whoever has moved to a button or a checkbox with Tab expects Space to press it.
function isForTheFocus(event) {
  const isControl = event.target.matches("button:not(.signal, .play), input, summary");
  return event.target.matches("input[type=search]") || (event.key === " " && focusCameByTab && isControl);
}

const COMMANDS = {
  " ": (player) => player.togglePlaying(),
  arrowleft: (player) => player.step(-STEP_SECONDS),
  arrowright: (player) => player.step(STEP_SECONDS),
  l: (player) => player.toggleLoop(),
  i: (player) => player.loopOver(player.now, player.loop?.to ?? player.seconds),
  o: (player) => player.loopOver(player.loop?.from ?? 0, player.now),
};

document.addEventListener("pointerdown", () => {
  focusCameByTab = false;
});

document.addEventListener("focusin", (event) => {
  if (!lastUsed?.isPlaying) {
    players.get(event.target.closest("article")?.id)?.takeOver();
  }
});

document.addEventListener("keydown", (event) => {
  focusCameByTab ||= event.key === "Tab";
  if (event.ctrlKey || event.metaKey || event.altKey || isForTheFocus(event)) {
    return;
  }
  // On some keyboards the digits need Shift, so the key's place counts too.
  const digit = event.key.match(/^\d$/)?.[0] ?? event.code.match(/^Digit(\d)$/)?.[1];
  const command = COMMANDS[event.key.toLowerCase()];
  if (digit !== undefined) {
    const player = playerAtHand() ?? lastUsed;
    const index = "1234567890".indexOf(digit);
    if (index < player?.signals.length) {
      player.choose(index);
    }
  } else if (command !== undefined && playerAtHand() !== null) {
    event.preventDefault();  // Space would also scroll, or press the button that has the focus.
    if (!event.repeat || event.key.startsWith("Arrow")) {
      command(playerAtHand());
    }
  }
});
