# RoI Transformer with FGAA-FPN in place of its FPN. All else is mmrotate's recipe for DOTA.
_base_ = ["mmrotate::roi_trans/roi-trans-le90_r50_fpn_1x_dota.py"]
custom_imports = {"imports": ["rs_necks.mmrotate"]}
model = {"neck": {"type": "FGAAFPN"}}
