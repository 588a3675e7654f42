fn main() {
    hub::fetch("DETECT_MODEL", "facebook/detr-resnet-50", &["config.json", "model.safetensors"]);
}
