"""The script that the dashboard's tests run. Its flags say what it reports and writes."""

import argparse
import base64
import os
import pathlib
import struct
import sys
import time
import wave
import zlib

MARKUP = "</script><img src=x onerror=document.title=1><a href=//x>"
SCRIPT = "<script>top.document.title = 'ran'</script>"
SCORES = {"0.1": [0.99, 0.5, 0.61], "0.01": [0.8, 0.81, 0.82]}  # By lr and seed.
STEPS = 5000
SPIKE_STEP = 2345
# Two black frames of 16 by 16 pixels, as WebM.
VIDEO = base64.b64decode(
    "GkXfo59ChoEBQveBAULygQRC84EIQoKEd2VibUKHgQRChYECGFOAZwEAAAAAAAF+EU2bdLlNu4tTq4QVSalmU6yBbk27"
    "i1OrhBZUrmtTrIGTTbuLU6uEH0O2dVOsgdRNu4xTq4QcU7trU6yCAWzsrgAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
    "AAAAAAAAAAAAAAAAAAAAAAAAAAAVSalmoCrXsYMPQkBEiYRD+x0vTYCGQ2hyb21lV0GGQ2hyb21lFlSua7yuuteBAXPF"
    "hxE/yE2KM92DgQFV7oEBhoVWX1ZQOOCdsIEQuoEQU8CBAVWwkFWxgQFVuYECVbqBDVW7gQEfQ7Z1AQAAAAAAAIzngQCg"
    "zqGjgQAAABACAJ0BKhAAEAAABwiFhYiZhIgBJBAAYGsA/v+6/0B1oaampO6BAaWfEAIAnQEqEAAQAAAHCIWFiJmEiAEk"
    "EABgawD+/7qDAKC3oZaBAfYA0QEAABAJIADAAMLBf6AAQAAAdaGZppfugQGlktEBAAAQCSAAwADCwX+gAEAAAPuBABxT"
    "u2uNu4uzgQC3hveBAfGB1A=="
)


def picture(width):
    def chunk(kind, data):
        checksum = zlib.crc32(kind + data)
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", checksum)

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, 1, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes(width + 1)))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def write_outputs():
    os.mkdir("samples")
    for epoch in (1, 2, 10):
        pathlib.Path(f"samples/epoch_{epoch}.png").write_bytes(picture(width=epoch))
    with wave.open("speech.wav", "wb") as sound:
        sound.setparams((1, 1, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16_000))
    pathlib.Path("rollout.webm").write_bytes(VIDEO)
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" width="7" height="7">{SCRIPT}</svg>'
    pathlib.Path("figure.svg").write_text(svg)
    pathlib.Path("page.html").write_text(f"<h1>A page</h1>{SCRIPT}")
    pathlib.Path("guesses.csv").write_text(f'text,guess\n"a,b",{MARKUP}\n')
    pathlib.Path("<b>.txt").write_text("words of a text file")
    pathlib.Path("model.pt").write_bytes(b"\0weights")
    os.symlink("samples/epoch_10.png", "latest.png")
    os.symlink(os.environ["EVIDENCE"], "outside")
    os.symlink(os.environ["EVIDENCE"] + "/secret.txt", "secret.txt")
    os.mkfifo("pipe.txt")


def train(flags):
    score = SCORES[flags.lr][flags.seed]
    print(MARKUP, "first line of job", os.environ["CALIBAN_JOB_ID"])
    for step in range(1, STEPS + 1):
        loss = 500 if step == SPIKE_STEP else 1 + step % 2 + flags.seed
        print(f"step={step} epoch={(step - 1) // 1000} train/loss={loss}")
        if step % 1000 == 0:
            rest = f"val/reward=-{step} zeta={0.99991 + flags.seed * 0.00003:.5f}"
            print(f"step={step} epoch={step // 1000 - 1} val/acc={score * step / STEPS:.4f} {rest}")
    write_outputs()
    print("last line of job", os.environ["CALIBAN_JOB_ID"])


def report_on_request():
    """Prints whatever the test appends to the job's file of orders, until that says `exit N`."""
    orders = pathlib.Path(os.environ["EVIDENCE"], f"orders-{os.environ['CALIBAN_JOB_ID']}")
    done = 0
    while True:
        lines = orders.read_text().split("\n")[:-1] if orders.exists() else []
        for line in lines[done:]:
            if line.startswith("exit "):
                sys.exit(int(line.split()[1]))
            print(line, flush=True)
        done = len(lines)
        time.sleep(0.05)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", default="0.1")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--live", action="store_true")
    parsed, _ = parser.parse_known_args()
    if parsed.live:
        report_on_request()
    else:
        train(parsed)
