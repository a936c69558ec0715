import json
import os
import sys

with open("config/base.json") as file:
    config = json.load(file)
for argument in sys.argv[1:]:
    key, value = argument.removeprefix("--").split("=")
    config[key] = type(config[key])(value)

os.makedirs(config["out_dir"], exist_ok=True)
with open(os.path.join(config["out_dir"], "ckpt.json"), "w") as file:
    json.dump(config, file)
with open("summary.txt", "w") as file:
    file.write(f"{config['layers']} layers")
