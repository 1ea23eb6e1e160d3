// The keys act on the player that sounds, wherever the focus is, except while text is typed.

function isInView(player) {
  const { top, bottom } = player.card.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

// If none sounds: the player that was used last while it is in view, or else the first one that is.
function playerAtHand() {
  if (lastUsed !== null && (lastUsed.isPlaying || isInView(lastUsed))) {
    return lastUsed;
  }
  return [...players.values()].find(isInView) ?? null;
}

const COMMANDS = {
  " ": (player) => player.togglePlaying(),
  arrowleft: (player) => player.step(-STEP_SECONDS),
  arrowright: (player) => player.step(STEP_SECONDS),
  l: (player) => player.toggleLoop(),
  i: (player) => player.loopOver(player.now, player.loop?.to ?? player.seconds),
  o: (player) => player.loopOver(player.loop?.from ?? 0, player.now),
};

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input[type=search]")) {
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
