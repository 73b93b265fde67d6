"""A site's script for NVIDIA FLARE: `flare_site.py FOLDER WIDTH EPOCHS`."""

import sys

import nvflare.client as flare
import plain

folder, width, epochs = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
flare.init()
site, model = flare.get_site_name(), plain.Net(width)
x, y = plain.load(folder, site)
while flare.is_running():
    model.load_state_dict(flare.receive().params)
    plain.note_round(folder, site)
    loss = plain.train(model, x, y, epochs, fused=True)
    meta = {"NUM_STEPS_CURRENT_ROUND": len(y)}
    flare.send(flare.FLModel(params=model.state_dict(), metrics={"accuracy": -loss}, meta=meta))
