// Each card is one player. All of its signals run together on one clock, and only the chosen one is let through. So a
// switch changes two gains, and can neither lose the place nor wait for a decoder.

const FADE_SECONDS = 0.002;  // The time constant of a change of gain, which would click if it were sudden.
const START_DELAY_SECONDS = 0.015;  // Long enough to set up all signals, so that they start on the same sample.
const STEP_SECONDS = 0.5;  // For the arrow keys.
const SHORTEST_LOOP_SECONDS = 0.02;
const LEAST_DRAG_PIXELS = 5;

let context = null;  // Browsers let it start only after a click or a key.
let lastUsed = null;  // The player that was used last. No other one can be playing.

function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

function decode(dataUrl) {
  const text = atob(dataUrl.slice(dataUrl.indexOf(",") + 1));
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) {
    bytes[index] = text.charCodeAt(index);
  }
  return context.decodeAudioData(bytes.buffer);
}

class Player {
  constructor(card) {
    this.card = card;
    this.offset = Number(card.dataset.start);  // Where the excerpt starts in its file.
    this.seconds = Number(card.dataset.seconds);
    this.signals = [...card.querySelectorAll("[data-audio]")];
    this.stage = card.querySelector(".stage");
    this.playButton = card.querySelector(".play");
    this.loopButton = card.querySelector(".loop");

    this.chosen = 0;
    this.loop = null;  // Or { from, to }, in seconds.
    this.isPlaying = false;
    this.position = 0;  // While there are voices, where they have started.
    this.startTime = 0;  // When they have started, on the context's clock.
    this.voices = [];  // A source and a gain for each signal.
    this.buffers = null;  // A promise of the decoded signals.

    this.signals.forEach((button, index) => button.addEventListener("click", () => this.choose(index)));
    this.playButton.addEventListener("click", () => this.togglePlaying());
    this.loopButton.addEventListener("click", () => this.toggleLoop());
    this.followPointer();
    this.showChoice();
    this.show();
  }

  // The position in seconds from the start of the excerpt.
  get now() {
    if (this.voices.length === 0) {
      return this.position;
    }
    const unlooped = this.position + Math.max(context.currentTime - this.startTime, 0);
    if (this.loop === null) {
      return Math.min(unlooped, this.seconds);
    }
    return this.loop.from + ((unlooped - this.loop.from) % (this.loop.to - this.loop.from));
  }

  choose(index) {
    this.chosen = index;
    this.voices.forEach(({ gain }, own) => fade(gain, own === index ? 1 : 0));
    this.showChoice();
    this.play();
  }

  togglePlaying() {
    if (this.isPlaying) {
      this.pause();
    } else {
      this.play();
    }
  }

  async play() {
    this.takeOver();
    if (this.isPlaying) {
      return;
    }
    this.isPlaying = true;
    this.show();
    try {
      context ??= new AudioContext();
      context.resume();
      this.buffers ??= Promise.all(this.signals.map((button) => decode(button.dataset.audio)));
      this.startVoices(await this.buffers);
    } catch (error) {
      this.pause();
      this.card.querySelector(".error").textContent = `This browser cannot play the audio: ${error?.message}`;
    }
  }

  pause() {
    this.position = this.now;
    this.isPlaying = false;
    for (const { source, gain } of this.voices) {
      source.onended = null;
      fade(gain, 0);
      source.stop(context.currentTime + 10 * FADE_SECONDS);
    }
    this.voices = [];
    this.show();
  }

  // Go on from another position or with another loop, playing or paused as before.
  moveTo(position, loop) {
    const wasPlaying = this.isPlaying;
    this.takeOver();
    this.pause();
    this.position = clamp(position, 0, this.seconds);
    this.loop = loop;
    this.show();
    if (wasPlaying) {
      this.play();
    }
  }

  // A position outside of the loop ends the loop.
  seek(position) {
    const isInLoop = this.loop !== null && this.loop.from <= position && position < this.loop.to;
    this.moveTo(position, isInLoop ? this.loop : null);
  }

  step(seconds) {
    const { from, to } = this.loop ?? { from: 0, to: this.seconds };
    const position = clamp(this.now + seconds, from, to);
    if (this.loop === null && position === to) {  // Playing on from the end would start the clip again.
      this.pause();
    }
    this.moveTo(position, this.loop);
  }

  toggleLoop() {
    this.moveTo(this.now, this.loop === null ? { from: 0, to: this.seconds } : null);
  }

  loopOver(from, to) {
    if (to - from >= SHORTEST_LOOP_SECONDS) {
      this.moveTo(from, { from, to });
    }
  }

  // The keys act on this player from now on. The one before stops, and frees its decoded audio.
  takeOver() {
    if (lastUsed !== null && lastUsed !== this) {
      lastUsed.pause();
      lastUsed.buffers = null;
      lastUsed.card.classList.remove("in-use");
    }
    lastUsed = this;
    this.card.classList.add("in-use");
  }

  startVoices(buffers) {
    if (!this.isPlaying || this.voices.length > 0) {  // It was paused or restarted while the audio was decoded.
      return;
    }
    const { from, to } = this.loop ?? { from: 0, to: this.seconds };
    if (this.position < from || this.position >= to) {
      this.position = from;
    }
    const looping = { loop: this.loop !== null, loopStart: from, loopEnd: to };
    this.startTime = context.currentTime + START_DELAY_SECONDS;
    this.voices = buffers.map((buffer, index) => {
      const source = new AudioBufferSourceNode(context, { buffer, ...looping });
      const gain = new GainNode(context, { gain: 0 });
      source.connect(gain).connect(context.destination);
      source.start(this.startTime, this.position);
      gain.gain.setTargetAtTime(index === this.chosen ? 1 : 0, this.startTime, FADE_SECONDS);
      return { source, gain };
    });
    this.voices[0].source.onended = () => {
      this.pause();
      this.moveTo(0, null);
    };
    this.animate(this.voices);
  }

  // A click on the picture plays from there, and a drag loops the stretch that it covers.
  followPointer() {
    let pressedAt = null;  // In pixels from the left of the window.
    const secondsAt = (x) => {
      const { left, width } = this.stage.getBoundingClientRect();
      return clamp((x - left) / width, 0, 1) * this.seconds;
    };
    const stretchTo = (x) => {
      const isDrag = Math.abs(x - pressedAt) >= LEAST_DRAG_PIXELS;
      return isDrag ? { from: secondsAt(Math.min(x, pressedAt)), to: secondsAt(Math.max(x, pressedAt)) } : null;
    };

    this.stage.addEventListener("pointerdown", (event) => {
      if (event.button === 0) {
        pressedAt = event.clientX;
        this.stage.setPointerCapture(event.pointerId);
      }
    });
    this.stage.addEventListener("pointermove", (event) => {
      if (pressedAt !== null) {
        this.showLoop(stretchTo(event.clientX) ?? this.loop);
      }
    });
    this.stage.addEventListener("pointerup", (event) => {
      if (pressedAt === null) {
        return;
      }
      const stretch = stretchTo(event.clientX);
      pressedAt = null;
      if (stretch === null) {
        this.seek(secondsAt(event.clientX));
      } else {
        this.loopOver(stretch.from, stretch.to);
      }
      this.showLoop(this.loop);
      this.play();
    });
    this.stage.addEventListener("pointercancel", () => {
      pressedAt = null;
      this.showLoop(this.loop);
    });
  }

  animate(voices) {
    if (voices === this.voices) {
      this.showPosition();
      requestAnimationFrame(() => this.animate(voices));
    }
  }

  show() {
    this.playButton.textContent = this.isPlaying ? "Pause" : "Play";
    this.loopButton.setAttribute("aria-pressed", this.loop !== null);
    this.showLoop(this.loop);
    this.showPosition();
  }

  showChoice() {
    this.signals.forEach((button, index) => button.setAttribute("aria-pressed", index === this.chosen));
    const button = this.signals[this.chosen];
    this.stage.querySelector("img").src = button.querySelector("img").src;
    this.card.querySelector(".chosen").textContent = button.querySelector(".name").textContent;
  }

  showLoop(loop) {
    this.stage.style.setProperty("--from", (loop?.from ?? 0) / this.seconds);
    this.stage.style.setProperty("--to", (loop?.to ?? this.seconds) / this.seconds);
    const words = loop === null ? "" : `looping ${this.inFile(loop.from)} to ${this.inFile(loop.to)} s`;
    this.card.querySelector(".stretch").textContent = words;
  }

  showPosition() {
    this.stage.style.setProperty("--position", this.now / this.seconds);
    this.stage.setAttribute("aria-valuenow", this.inFile(this.now));
    this.card.querySelector(".time").textContent = `${this.inFile(this.now)} s`;
  }

  inFile(position) {
    return (this.offset + position).toFixed(2);
  }
}

function fade(gainNode, level) {
  gainNode.gain.cancelScheduledValues(context.currentTime);
  gainNode.gain.setTargetAtTime(level, context.currentTime, FADE_SECONDS);
}

const players = new Map();  // By the ids of their cards.
for (const card of document.querySelectorAll("article[data-seconds]")) {
  players.set(card.id, new Player(card));
}
