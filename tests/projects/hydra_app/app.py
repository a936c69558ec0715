import json
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig


@hydra.main(version_base=None, config_path="conf", config_name="config")
def main(cfg):
    rows = Path(hydra.utils.to_absolute_path(cfg.data)).read_text().split()
    result = {"optimizer": cfg.optimizer.name, "lr": cfg.lr, "note": cfg.note, "rows": len(rows)}
    Path(HydraConfig.get().runtime.output_dir, "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main()
