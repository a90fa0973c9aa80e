"""Structures, plans and doses as a planning system writes them."""

import numpy as np
from pydicom import FileMetaDataset, uid

from dicom_support import decimals, item
from synthct.geometry import LPS_TO_RAS


def _save(path, sop_class, **attributes):
    dataset = item(
        SOPClassUID=sop_class, SOPInstanceUID=uid.generate_uid(), SpecificCharacterSet="ISO_IR 192", **attributes
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.save_as(path, enforce_file_format=True)


def write_structures(path, cylinders, frame="1.2.3"):
    """Each is its name, with the LPS x and y of its axis and one radius or, for a tube, two. All are 18 mm long."""
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)

    def ring(x, y, z, radius):
        points = np.column_stack([x + radius * np.cos(angles), y + radius * np.sin(angles), 0 * angles + z])
        return item(ContourGeometricType="CLOSED_PLANAR", NumberOfContourPoints=40, ContourData=decimals(points))

    _save(
        path,
        uid.RTStructureSetStorage,
        Modality="RTSTRUCT",
        StructureSetROISequence=[
            item(ROINumber=n, ROIName=name, ReferencedFrameOfReferenceUID=frame) for n, name in enumerate(cylinders)
        ],
        ROIContourSequence=[
            item(
                ReferencedROINumber=n, ContourSequence=[ring(x, y, z, r) for z in np.arange(-7.5, 8, 3) for r in radii]
            )
            for n, (x, y, *radii) in enumerate(cylinders.values())
        ],
    )


def write_photon_plan(path, gantry, isocentre, position="HFS"):
    point = item(GantryAngle=gantry, PatientSupportAngle=0, IsocenterPosition=list(isocentre))
    _save(
        path,
        uid.RTPlanStorage,
        Modality="RTPLAN",
        PatientSetupSequence=[item(PatientSetupNumber=1, PatientPosition=position)],
        BeamSequence=[item(ReferencedPatientSetupNumber=1, ControlPointSequence=[point])],
    )


def write_dose(path, dose):
    """Of a scan with LPS axes."""
    scale, (columns, rows, frames) = dose.values.max() / 60000, dose.values.shape
    _save(
        path,
        uid.RTDoseStorage,
        Modality="RTDOSE",
        **{"Rows": rows, "Columns": columns, "NumberOfFrames": frames, "SamplesPerPixel": 1},
        **{"BitsAllocated": 16, "BitsStored": 16, "HighBit": 15, "PixelRepresentation": 0},
        PhotometricInterpretation="MONOCHROME2",
        PixelSpacing=decimals(dose.spacing_mm[1::-1]),
        ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
        ImagePositionPatient=decimals((LPS_TO_RAS @ dose.affine)[:3, 3]),
        GridFrameOffsetVector=decimals(np.arange(frames) * dose.spacing_mm[2]),
        DoseGridScaling=f"{scale:.6g}",
        PixelData=np.rint(dose.values / scale).astype("<u2").T.tobytes(),
    )
